#pragma once

/* The reason phrase for a status line. Clients ignore it, so a rare status has an empty one. */
const char *http_status_text(int status);

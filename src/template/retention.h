/* Deletes automatic snapshots once they are old enough, on a thread of its own. */
#pragma once

#include "template/templates.h"

struct retention;

/* keep_for may be NEVER. */
struct retention *retention_start(struct templates *templates, int64_t keep_for, struct error *err);

/* Takes NULL. */
void retention_stop(struct retention *retention);

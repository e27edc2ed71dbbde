/* The requests that watch a folder, and the table of the watchers that are polled. */
#pragma once

#include "request.h"

request_handler watch_stream;
request_handler watch_create;
request_handler watch_poll;
request_handler watch_remove;

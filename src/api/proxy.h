/* The port proxy: HTTP and WebSocket to the programs in a guest. */
#pragma once

#include "api/api.h"
#include "api/destination.h"

void proxy_handle(struct api *api, struct http_request *request, const struct destination *to);

/* Whether this can stand for Host, once each ${PORT} in it is a number. */
bool proxy_mask_is_valid(const char *mask);

/* What only another node of the cluster may ask: all under PEER_PATH. See cluster/peers.h. */
#pragma once

#include "api/api.h"
#include "cluster/peers.h"

void peers_handle(struct api *api, struct http_request *request);

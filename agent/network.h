/* The guest's interfaces. */
#pragma once

#include <netinet/in.h>

#include "request.h"

int network_raise_loopback(struct error *err);

/* What eth0 was given last, or INADDR_ANY. */
struct in_addr network_own_address(void);

request_handler network_configure;

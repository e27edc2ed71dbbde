/* Connects a stream to a TCP port of the guest. */
#pragma once

#include "request.h"

request_handler dial_port;

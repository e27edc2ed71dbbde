/* The requests that read and write the contents of a file. */
#pragma once

#include "request.h"

request_handler transfer_read;
request_handler transfer_write;

/* REQUEST_ADD_USER, by writing the files: an image may have no useradd, and no shell to run it. */
#pragma once

#include "request.h"

request_handler add_user;

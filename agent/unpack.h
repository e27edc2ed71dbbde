/* REQUEST_UNPACK: a tree of files from the host, with no need of a program in the image. */
#pragma once

#include "request.h"

int unpack_tree(struct request *request, const struct message *message, struct error *err);

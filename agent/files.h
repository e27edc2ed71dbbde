/* The requests that look at and change the tree of files. */
#pragma once

#include "request.h"

request_handler files_stat;
request_handler files_make_folder;
request_handler files_move;
request_handler files_remove;
request_handler files_list;

/* What the host is told of a file, and the metadata that clients keep on it. */
#pragma once

#include <sys/stat.h>

#include "request.h"

/*
 * Adds the fields of a REPLY_ENTRY, or nothing if the file cannot be seen, and then sets errno.
 * Owners are named as of the last accounts_refresh().
 */
int entry_add(struct message_writer writer, const char *path);

void entry_add_modified(struct message_writer writer, const struct stat *status);

/* Sends a REPLY_ENTRY as the last reply. */
int entry_reply(struct request *request, const char *path, struct error *err);

/* Makes the message's METADATA the whole set of the open file. */
int entry_replace_metadata(int fd, const struct message *message, struct error *err);

/* Who a request acts for, and the paths that it names: the PLACE of wire/protocol.h. */
#pragma once

#include "accounts.h"
#include "wire/message.h"

/* Finds the user, and gives FIELD_PATH as a new absolute path. */
char *place_resolve(const struct message *message, struct account *user, struct error *err);

/* Creates the folders that are missing above an absolute path, for the user. */
int place_make_parents(const char *path, const struct account *user, struct error *err);

/* Creates one folder for the user. Like the system call, with errno. */
int place_make_folder(const char *path, const struct account *user);

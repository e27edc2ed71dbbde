/*
 * The image's /etc/passwd and /etc/group, read directly: the C library would load the image's own
 * modules for that. They are kept in memory until they change, and either may be missing.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

/* The comment in the entries that the agent has added to /etc/passwd. */
#define ACCOUNT_ADDED "Ramet"

/* Its texts are valid until the next account_find() or accounts_refresh(). */
struct account {
    uid_t uid;
    gid_t gid;
    const char *name; /* NULL for a uid that has no entry */
    const char *home;
    bool group_chosen;
};

/* Takes `user` or `user:group`, each a name or a number. NULL or empty means root. */
int account_find(const char *who, struct account *out, struct error *err);

/* A new array of the account's groups. As in Docker, one that was chosen stands alone. */
gid_t *account_groups(const struct account *account, size_t *count);

/* Looks for changes, which the two calls below do not. */
void accounts_refresh(void);

/* NULL if there is no entry. */
const char *accounts_user_name(uid_t uid);
const char *accounts_group_name(gid_t gid);

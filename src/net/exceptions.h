/*
 * What each tenant's guests may reach in spite of net/guard.h. The hub's sets have them for each
 * link, so they outlive the server. Safe from any thread.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "net/address.h"

#define EXCEPTION_ENTRY_LIMIT 256 /* for a tenant */

struct exception {
    struct range range;
    uint32_t port; /* of TCP and UDP, at a single address; or 0 for everything */
};

/* Appends the exceptions that an address, a CIDR range or HOST:PORT stands for, if they are new. */
int exception_parse(const char *entry, struct buffer *out, struct error *err);

struct exceptions;

/* It finds what an earlier server left. */
struct exceptions *exceptions_open(int hub, struct error *err);
void exceptions_close(struct exceptions *exceptions);

/* On return the list holds for all of the tenant's links, also for flows that are established. */
int exceptions_set(struct exceptions *exceptions, const char *tenant, const struct buffer *list,
                   struct error *err);

/* tenant may be NULL. It makes no system call if the link had no exceptions and gets none. */
int exceptions_assign(struct exceptions *exceptions, unsigned link, const char *tenant,
                      struct error *err);

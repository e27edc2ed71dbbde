/* Asks the upstream name servers, from the host's own network. Safe from any thread. */
#pragma once

#include "base/error.h"
#include "base/text.h"
#include "net/dns.h"

struct resolver;

/*
 * servers lists ADDRESS or ADDRESS:PORT, apart by commas or blanks. If it is NULL or empty, each
 * question goes to the servers that /etc/resolv.conf names at that moment.
 */
struct resolver *resolver_new(const char *servers, struct error *err);

/* Makes every question fail at once, now and later. */
void resolver_abandon(struct resolver *resolver);
void resolver_free(struct resolver *resolver);

/* Sends the question under a fresh id, by UDP or TCP. Only a reply to it comes back. */
int resolver_ask(struct resolver *resolver, const struct dns_question *question, bool by_stream,
                 struct buffer *reply, struct error *err);

/* Gives the number of addresses that the name has, from 1 to limit. */
int resolver_find(struct resolver *resolver, const char *name, uint32_t *addresses, size_t limit,
                  struct error *err);

/* Adds the addresses on the `nameserver` lines of a resolv.conf. */
void resolver_read_conf(const char *text, struct strings *out);

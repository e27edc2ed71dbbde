/*
 * The two fixed nftables tables, loaded into the namespace that this thread is in. Each replaces
 * its earlier self in one transaction. Call these early, on one thread: see net/nftables.h.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* The hub's sets. They keep their elements when the rules are replaced. */
#define SET_RULED "ruled"                 /* the links that have any rules */
#define SET_NAMED "named"                 /* those whose rules name domains */
#define SET_RULINGS "rulings"             /* link . first address . last address : verdict */
#define SET_EXCEPTED "excepted"           /* link : the same as a mark, if it has any exceptions */
#define SET_OPEN_RANGES "open_ranges"     /* mark . first address . last address */
#define SET_OPEN_SERVICES "open_services" /* mark . address . port */

/* The netfilter log that gets the head of each packet that the hub refuses. */
#define REFUSAL_LOG_GROUP 1

#define HUB_UPLINK_NAME "uplink"

/* guard is what guard_write() made. */
int ruleset_load_hub(const char *guard, unsigned uplink, bool allow_by_default, struct error *err);
int ruleset_load_host(const char *guard, unsigned uplink, struct error *err);

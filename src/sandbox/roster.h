/* Sandboxes in the order of their starts: all of them, and each tenant's. It takes no holds. */
#pragma once

#include "base/map.h"
#include "sandbox/fleet.h"

/* Zeroed is empty. Its user keeps the calls apart. */
struct roster {
    struct buffer all; /* of pointers to sandboxes */
    struct map tenants;
};

void roster_add(struct roster *roster, struct sandbox *sandbox);
void roster_remove(struct roster *roster, struct sandbox *sandbox);

/* As fleet_page(). */
size_t roster_page(const struct roster *roster, const char *tenant, struct fleet_place from,
                   bool forwards, struct sandbox **out, size_t limit);

/* Appends a hold on each of a tenant's. */
void roster_list(const struct roster *roster, const char *tenant, struct buffer *out);

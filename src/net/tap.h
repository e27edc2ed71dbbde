/* A link's own namespace: the guest's tap, a veth to the hub, and NAT between the two. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

/* The namespace, with all that is in it, ends when these and every copy of them are closed. */
struct tap {
    int fd;
    int netfilter; /* kept only because closing it is slow */
};

/* What one guest may use. 0 is no limit. */
struct link_limits {
    uint64_t rate;      /* bytes a second, in each direction */
    unsigned flows;     /* that the kernel tracks for it at one time */
    unsigned flow_rate; /* new ones a second */
};

/* The index of a link's veth in the hub. */
#define LINK_INDEX(number) (1000 + (int)(number))

/* Also after a failure the caller closes *out, and deletes the veth if there is one. */
int tap_create(int hub, unsigned link, unsigned mtu, const struct link_limits *limits,
               struct tap *out, struct error *err);

/* As link_open_namespace() and link_yield_tap(). */
int tap_open_namespace(const struct tap *tap, struct error *err);
int tap_yield(struct tap *tap, uid_t user, struct error *err);

void tap_close(struct tap *tap);

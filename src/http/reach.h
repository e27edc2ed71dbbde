/*
 * Where the server may connect when a client chose the address: to the internet, and to whatever
 * else the operator has listed. Safe from any thread.
 *
 * A list's entries are apart by commas or blanks. Each is a CIDR range, or a host with an optional
 * port: `10.1.0.0/16, fd12::/48, hooks.corp, *.corp.example:443, [::1]:5000, localhost:*`.
 */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

#include "base/error.h"

/* The IPv4 addresses that are not the internet, as such a list. */
extern const char reach_private_ipv4[];

/* Each includes those before it. */
enum reach {
    REACH_INTERNET,
    REACH_NETWORK,    /* private networks, and the addresses of this host's interfaces */
    REACH_EVERYWHERE, /* loopback, and link-local addresses such as a cloud's metadata service */
};

/* What it takes to connect to an IPv4 or IPv6 address. */
enum reach reach_needed(const struct sockaddr *address);

/* What a list, which may be NULL, grants to a URL's host at an address and port. */
enum reach reach_listed(const char *list, const char *host, const struct sockaddr *address);

int reach_check_list(const char *list, struct error *err);

/* Replaces this process's own list, `server.allow_private`, which starts as NULL. */
void reach_allow(const char *list);

/* As reach_listed(), by that list. */
enum reach reach_allowed(const char *host, const struct sockaddr *address);

/* An IPv4 address is given in its mapped form. */
struct in6_addr reach_address_of(const struct sockaddr *address);
uint16_t reach_port_of(const struct sockaddr *address);

/*
 * The addresses inside Ramet, in host byte order. All are link-local, so none hides a network
 * that an operator may want to open. The guest's side is in every snapshot and must never change.
 */
#pragma once

#include <stdint.h>

#define LINK_LOCAL(third, fourth) (UINT32_C(0xa9fe0000) | (third) << 8 | (fourth))

#define GUEST_ADDRESS LINK_LOCAL(0, 21)
#define GUEST_GATEWAY LINK_LOCAL(0, 22)
#define GUEST_PREFIX 30
#define GUEST_MAC "02:72:61:6d:65:74"
#define GATEWAY_MAC "02:72:61:6d:65:00"
#define TAP_NAME "tap0"

/* The guests' name server, and where their web traffic goes when their rules name domains. */
#define HUB_ADDRESS LINK_LOCAL(0, 53)

/* In the hub a link is known by its number, and its packets by the address that goes with it. */
#define LINK_LIMIT 16384
#define LINK_ADDRESS(number) (LINK_LOCAL(64, 0) + (number))
#define LINK_NUMBER(address) ((address)-LINK_ADDRESS(0)) /* past the limit if it is no link's */

/* Each server on a host has a /31 between its hub and the host. */
#define UPLINK_LIMIT 128
#define UPLINK_HOST_ADDRESS(number) (LINK_LOCAL(63, 0) + 2 * (number))
#define UPLINK_HUB_ADDRESS(number) (UPLINK_HOST_ADDRESS(number) + 1)

/* The flows that the hub has made an exception for come from here, and the host lets them pass. */
#define UPLINK_ENVOY_ADDRESS(number) (LINK_LOCAL(62, 0) + (number))

/* With the uplink's number, this names its device and its table on the host. */
#define UPLINK_NAME_PREFIX "ramet"

/* Tells when a packet goes to a guest, so that one that sleeps can be woken for it. */
#pragma once

#include "net/network.h"

struct doorbell;

/* ring() is called on the doorbell's own thread, with no lock held. */
struct doorbell *doorbell_open(void (*ring)(void *context, const char *id), void *context,
                               struct error *err);

/* Has it ring once, with this sandbox's id, for the link's next packet. It ends with the link. */
int doorbell_arm(struct doorbell *doorbell, struct link *link, const char *id, struct error *err);

/* On return it rings no more. Takes NULL. */
void doorbell_close(struct doorbell *doorbell);

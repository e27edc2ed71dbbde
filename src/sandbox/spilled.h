/*
 * Sandboxes whose runtime is remote. Such a one is never captured, so it is never stored: parked,
 * its machine is suspended where it is. Its channel crosses the internet, so losing that is no end.
 * Those that take a const one need its turn or its lock, and the others its turn. They do nothing
 * for any other sandbox.
 */
#pragma once

#include "sandbox/fleet.h"

bool sandbox_is_spilled(const struct sandbox *sandbox);

/* When its host will end it, on the wall clock, or NEVER. */
int64_t spilled_ends_at(const struct sandbox *sandbox);

/* `what` is like "be forked". */
int spilled_refuse(const struct sandbox *sandbox, const char *what, struct error *err);

/* Refuses a timeout that its host would cut short. */
int spilled_check_timeout(const struct sandbox *sandbox, int64_t timeout, struct error *err);

/* Refuses to let one run whose network its tenant's policy has come to restrict. */
int spilled_check_policy(const struct sandbox *sandbox, struct error *err);

/* Pauses a running one if so. */
void spilled_uphold_policy(struct sandbox *sandbox);

/* Whether a tenant's policy has egress rules, which only this host's network could enforce. */
bool spilled_egress_is_ruled(struct policies *policies, const char *tenant);

/* Only for a spilled one: ends it if its host says that its machine is over, and says so. */
bool spilled_end_if_over(struct sandbox *sandbox);

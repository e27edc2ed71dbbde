/* A sandbox's side of the network: its rules, and what its guest is told. */
#pragma once

#include "sandbox/fleet.h"

struct guest;
struct vm;

/* Refuses, as ERROR_INVALID, egress rules that cannot be enforced as they are written. */
int networking_check(const struct fleet *fleet, const struct sandbox_options *options,
                     struct error *err);

/* Refuses to let out the guests of a runtime that has no network. */
int networking_check_reach(const struct runtime_ops *ops, bool internet, const json_t *allow_out,
                           struct error *err);

/* Puts egress rules, and the tenant's wall, on a VM's link. It must come before the guest runs. */
int networking_enforce(struct vm *vm, const struct sandbox_record *whose,
                       const struct sandbox_options *options, struct error *err);

/* Gives a guest that has just booted its address and name server. */
int networking_configure(const struct fleet *fleet, struct guest *guest, int64_t deadline,
                         struct error *err);

/* Has a template's guest trust the operator's certificate authorities, if there are any. */
int networking_add_trust(const struct fleet *fleet, struct guest *guest, int64_t deadline,
                         struct error *err);

/* A new object: the variables that every command starts from. */
json_t *networking_environment(const struct fleet *fleet);

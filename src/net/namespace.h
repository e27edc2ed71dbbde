/* Moves the calling thread, and no other, into a network namespace until the end of a scope. */
#pragma once

#include "base/error.h"

/* Both give a descriptor of the namespace that was left, to be held in an AUTO_RETURN variable. */
int namespace_enter(int namespace, struct error *err);
int namespace_enter_new(struct error *err);

void namespace_return(int *home);

#define AUTO_RETURN __attribute__((cleanup(namespace_return)))

/* A non-blocking socket that belongs to the namespace wherever it is used. */
int namespace_socket(int namespace, int domain, int type, struct error *err);

/* Makes the namespace that this thread is in a plain IPv4 router, whatever it has inherited. */
int namespace_make_router(struct error *err);

#define NAMESPACE_OF_THREAD "/proc/thread-self/ns/net"

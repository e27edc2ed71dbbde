/* What cpython.patch calls, and differences.c defines. Every file of CPython includes this. */
#pragma once

#include <stdint.h>

struct _object;
struct _typeobject;

/* Native Python might answer otherwise: ends the run, if a cell has begun. */
void hook_differs(const char *reason);

/* An exception is being set, whether or not it will be caught. */
void hook_raised(struct _object *type);

int hook_is_hashed_by_address(struct _object *key);

/* Code is about to learn the order of a set's members. */
void hook_set_walked(struct _object *set);

/* Code is about to learn a hash, as this function gives it or else as the object's type does. */
void hook_hash_shown(struct _object *object, int64_t (*function)(struct _object *));

/* Names the class whose __hash__ is running, or none, and gives the one before. */
struct _typeobject *hook_now_hashing(struct _typeobject *type);

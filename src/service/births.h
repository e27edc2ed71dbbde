/*
 * The record of a new sandbox. It has no id before it exists, so this one record comes after its
 * action: room is checked first, and a sandbox whose record still fails is killed unseen.
 */
#pragma once

#include "sandbox/sandbox.h"
#include "service/deed.h"

#define BIRTH_ACTION "sandbox.create"

/* New objects, for a record's input. The second is all that a replay needs of its options. */
json_t *birth_describe_egress(const struct sandbox_options *options);
json_t *birth_describe_options(const struct sandbox_options *options);

/* What they fill in borrows from the input. */
void birth_read_egress(const json_t *input, struct sandbox_options *out);
void birth_read_options(const json_t *input, struct sandbox_options *out);

/* env, which may be NULL, is kept encrypted. */
int birth_record(const struct deed *deed, struct sandbox *sandbox, const json_t *input,
                 const json_t *env, struct error *err);

/* Records a create that has failed, and gives -1. */
int birth_record_failure(const struct deed *deed, const json_t *input, const struct error *failure);

/*
 * The built-in template of the code interpreter, which is made when it is first asked for. Safe
 * from any thread.
 */
#pragma once

#include "template/base.h"

struct interpreter;

/* Copies the recipe, and borrows what that points to. Makes nothing. */
struct interpreter *interpreter_open(struct templates *templates, struct snapshots *snapshots,
                                     struct fleet *fleet, const struct base_recipe *recipe,
                                     struct error *err);

/* Makes a build that is in progress fail soon, and all later ones. Both take NULL. */
void interpreter_halt(struct interpreter *interpreter);
void interpreter_close(struct interpreter *interpreter);

/* What it has, or will have. */
struct shape interpreter_shape(const struct interpreter *interpreter);

/*
 * Gives a hold on its snapshot. If that is missing or of an older recipe, it is built first, which
 * may take minutes, and which other callers wait for.
 */
struct snapshot *interpreter_ensure(struct interpreter *interpreter, struct error *err);

/* Has only its root made among the assets, which a variant needs too. It may take as long. */
int interpreter_provide_root(struct interpreter *interpreter, struct error *err);

/* Before a template is looked up for use: has it built if the reference names it. */
int interpreter_prepare(struct interpreter *interpreter, const char *reference, struct error *err);

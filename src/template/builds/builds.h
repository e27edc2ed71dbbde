/*
 * Template builds. One is reserved, given its files and then its plan, and runs when its turn
 * comes, whether or not a client is watching. Safe from any thread.
 */
#pragma once

#include "template/builds/builder.h"

/* Of different builds that are queued or running. */
#define BUILDS_QUEUE_LIMIT 4096

struct builds;

/* The builds that the last server left unfinished have failed from now on. */
struct builds *builds_open(const struct build_config *config, struct error *err);

/* After fleet_halt(), which cuts short those that are running. */
void builds_close(struct builds *builds);

/* name may be name:tag, and tags, an array of strings or NULL, gives more of them. */
int builds_reserve(struct builds *builds, const char *tenant, const char *name, const json_t *tags,
                   const struct build_size *size, struct build_record *out, struct error *err);

/*
 * Queues it, or joins it to an identical one of the tenant's that is not finished. It takes the
 * plan over. Until it ends, it holds as much of the quotas as a sandbox of its size needs to run.
 */
int builds_start(struct builds *builds, const struct tenant_record *tenant, const char *template,
                 const char *id, struct plan *plan, struct error *err);

/* template is its id or its name. One that is forgotten is still found while a tag is on it. */
int builds_get(struct builds *builds, const char *tenant, const char *template, const char *id,
               struct build_record *out, struct error *err);

/* Once a build has ended, its log is whole. */
int builds_each_line(struct builds *builds, const struct build_record *build, int64_t first,
                     int64_t limit, catalog_line_fn *visit, void *context, struct error *err);

struct uploads *builds_uploads(struct builds *builds);

/*
 * The records, in SQLite. A write survives the death of any process once it returns, and power
 * loss after the next catalog_sync(). Safe from any thread.
 */
#pragma once

#include "catalog/records.h"

struct catalog;

struct catalog *catalog_open(const char *data_dir, struct error *err);

bool catalog_exists(const char *data_dir);

/* Checks a catalog, which a server may be using, and gives a temporary copy. That takes no sync. */
struct catalog *catalog_open_copy(const char *data_dir, struct error *err);

void catalog_close(struct catalog *catalog);
int catalog_sync(struct catalog *catalog, struct error *err);

/* The record is valid only during the call, which must not use the catalog. */
typedef void catalog_sandbox_fn(void *context, const struct sandbox_record *record);
typedef void catalog_template_fn(void *context, const struct template_record *record);
typedef void catalog_line_fn(void *context, const struct build_line *line);
typedef void catalog_product_fn(void *context, const struct product_record *record);

int catalog_put_sandbox(struct catalog *catalog, const struct sandbox_record *record,
                        struct error *err);
int catalog_get_sandbox(struct catalog *catalog, const char *id, struct sandbox_record *out,
                        struct error *err);
int catalog_delete_sandbox(struct catalog *catalog, const char *id, struct error *err);
int catalog_each_live_sandbox(struct catalog *catalog, catalog_sandbox_fn *visit, void *context,
                              struct error *err);

/* A sandbox's logs, in UTF-8, last as long as its record. With none kept, out stays zeroed. */
int catalog_put_logs(struct catalog *catalog, const char *sandbox_id,
                     const struct machine_logs *logs, struct error *err);
int catalog_get_logs(struct catalog *catalog, const char *sandbox_id, struct machine_logs *out,
                     struct error *err);

/* Forgets the sandboxes that ended before a time, and the loans of all that have ended. */
int catalog_prune(struct catalog *catalog, int64_t before, struct error *err);

int catalog_put_template(struct catalog *catalog, const struct template_record *record,
                         struct error *err);
int catalog_delete_template(struct catalog *catalog, const struct template_record *record,
                            struct error *err);
int catalog_each_template(struct catalog *catalog, catalog_template_fn *visit, void *context,
                          struct error *err);

int catalog_put_product(struct catalog *catalog, const struct product_record *record,
                        struct error *err);
/* Writes its time of use alone, if it is there. */
int catalog_use_product(struct catalog *catalog, const struct product_record *record,
                        struct error *err);
int catalog_delete_product(struct catalog *catalog, const char *key, struct error *err);
int catalog_each_product(struct catalog *catalog, catalog_product_fn *visit, void *context,
                         struct error *err);

int catalog_put_build(struct catalog *catalog, const struct build_record *record,
                      struct error *err);
int catalog_get_build(struct catalog *catalog, const char *id, struct build_record *out,
                      struct error *err);

/* Those that are running. */
int catalog_fail_builds(struct catalog *catalog, const char *reason, struct error *err);

/* Forgets the others that last changed before a time, and the logs that only they had. */
int catalog_prune_builds(struct catalog *catalog, int64_t before, struct error *err);

int catalog_put_line(struct catalog *catalog, const struct build_line *line, struct error *err);
int catalog_each_line(struct catalog *catalog, const char *log, int64_t first, int64_t limit,
                      catalog_line_fn *visit, void *context, struct error *err);

typedef void catalog_publication_fn(void *context, const struct publication_record *record);

int catalog_put_publication(struct catalog *catalog, const struct publication_record *record,
                            struct error *err);
int catalog_delete_publication(struct catalog *catalog, const struct publication_record *record,
                               struct error *err);
int catalog_each_publication(struct catalog *catalog, catalog_publication_fn *visit, void *context,
                             struct error *err);

/* A record as a new object, with a member for each column, and back. What is absent is zero. */
json_t *catalog_export_sandbox(const struct sandbox_record *record);
void catalog_import_sandbox(const json_t *object, struct sandbox_record *out);
json_t *catalog_export_template(const struct template_record *record);
void catalog_import_template(const json_t *object, struct template_record *out);

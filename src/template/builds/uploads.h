/*
 * The archives that builds copy from, each a file under the name that its client gave it. That is
 * a hash of the client's own inputs, so it cannot be checked. Safe from any thread.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

#define UPLOAD_NAME_SIZE 65

struct uploads;

/* All of them together may take space bytes. */
struct uploads *uploads_open(const char *data_dir, uint64_t space, struct error *err);
void uploads_close(struct uploads *uploads);

/* The other calls take only a name that has passed this, and then tenant_qualify(). */
int uploads_check_name(const char *name, struct error *err);

/* Both count as a use. The second gives a descriptor. */
bool uploads_has(struct uploads *uploads, const char *name);
int uploads_read(struct uploads *uploads, const char *name, struct error *err);

struct upload_source {
    uint64_t size;
    /* Points *data at the next bytes and gives their length: 0 after exactly size of them. */
    ssize_t (*read)(void *context, const uint8_t **data, struct error *err);
    void *context;
};

/* All or nothing. It replaces one of the same name. */
int uploads_put(struct uploads *uploads, const char *name, struct upload_source source,
                struct error *err);
void uploads_remove(struct uploads *uploads, const char *name);

/* Pins are counted, and the name need not be there. */
void uploads_pin(struct uploads *uploads, const char *name);
void uploads_unpin(struct uploads *uploads, const char *name);

/* Removes those that have no pin and were last used before a wall time. */
void uploads_prune(struct uploads *uploads, int64_t before);

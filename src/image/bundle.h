/* The files of a folder or of a tar archive, by name. Once open, it is safe from any thread. */
#pragma once

#include "image/source.h"

struct bundle;

struct bundle *bundle_open_folder(const char *path, struct error *err);

/* An archive that is compressed is unpacked into a staging file, once. */
struct bundle *bundle_open_archive(const char *path, const struct staging *staging,
                                   struct error *err);

/* Takes NULL. */
void bundle_close(struct bundle *bundle);

/* A missing file is ERROR_INVALID, since the image that names it is at fault. */
int bundle_measure(struct bundle *bundle, const char *name, uint64_t *size, struct error *err);
int bundle_stream(struct bundle *bundle, const char *name, blob_sink_fn *sink, void *context,
                  struct error *err);

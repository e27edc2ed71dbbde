/* What the entries of a layer's tar mean, by the OCI image specification and as Docker reads it. */
#pragma once

#include "image/tar_stream.h"
#include "image/tree.h"

/* Reads up to the end of the archive, which may come before the end of the stream. */
int tar_layer_apply(struct tar_stream *stream, struct tree *tree, struct error *err);

/* LSMT, overlaybd's layer: some sectors of a disk, and a sorted index of them. */
#pragma once

#include "store/overlaybd/bytes.h"

#define LSMT_SECTOR 512

struct lsmt;

/* The blob may be a tar, a ZFile or both around the layer. Takes it over, also if this fails. */
struct lsmt *lsmt_open(struct bytes *blob, _Atomic int64_t *allowance, struct error *err);

/* NULL is fine. */
void lsmt_close(struct lsmt *layer);

/* The size of its disk, which an upper layer may leave at 0. */
uint64_t lsmt_disk_size(const struct lsmt *layer);

/* Reads sectors through layers, given from the bottom up. Those that none holds are zeros. */
int lsmt_read(struct lsmt *const *layers, size_t depth, uint64_t sector, uint64_t count, void *out,
              struct error *err);

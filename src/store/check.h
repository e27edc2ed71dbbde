/* Verifies a data folder's snapshots. It changes nothing, takes no lock and needs no store. */
#pragma once

#include "base/error.h"
#include "base/text.h"

struct store_check;

struct check_totals {
    size_t layers;
    uint64_t verified; /* bytes of data that had checksums */
};

struct store_check *store_check_open(const char *data_dir, struct error *err);
void store_check_close(struct store_check *check);

/* Adds the name of each snapshot that has a manifest now, whole or not. */
int store_check_list(struct store_check *check, struct strings *out, struct error *err);

/* Adds "PATH: what is wrong" for each fault. A layer is read once, however many name it. */
void store_check_snapshot(struct store_check *check, const char *name, struct strings *faults);

struct check_totals store_check_totals(const struct store_check *check);

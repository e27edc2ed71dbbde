/* What the store's tests share: a data folder, pages to capture, and ways to damage a file. */
#pragma once

#include "unit.h"

#include "base/file.h"
#include "base/memory.h"
#include "store/client.h"

#define PAGE ((size_t)STORE_PAGE_SIZE)

/* Each test's own. It is longer than a socket's address, and has spaces and commas. */
extern char *data_dir;

int make_data_dir(void **state);
int remove_data_dir(void **state);

/* A path under data_dir, good until the next call. */
const char *data_path(const char *format, ...) PRINTF_LIKE(1);

size_t count_files(const char *folder);
size_t count_layers(void);

/* The path of the one file in a folder under data_dir whose name starts so. */
const char *only_file(const char *folder, const char *prefix);

void flip_byte(const char *path, uint64_t offset);

/* Pages of a flat array, which must outlive the result. */
struct memory_changes changes_of(void *memory, const struct memory_range *ranges, size_t count);

bool is_filled(const void *data, size_t len, uint8_t value);

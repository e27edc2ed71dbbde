/*
 * Keeps a layer's file out of the page cache once its data is there as `ram`. It goes by chunks
 * that have been served whole: the kernel drops no part of a large folio, and a page that a guest
 * has yet to touch would have to be read again. Safe from any thread.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct served;

/* For a file that stays the caller's, and has that many blocks. Release it with free(). */
struct served *served_new(int fd, uint32_t blocks);

/* Dropping a page that is not on the disk yet would start to write it, so until then it stays. */
void served_note(struct served *served, uint32_t place, uint32_t count, bool on_disk);
void served_now_on_disk(struct served *served);

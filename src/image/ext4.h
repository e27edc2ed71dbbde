/* An ext4 file system that grows as its blocks and inodes are taken. One thread uses it. */
#pragma once

#include "base/buffer.h"
#include "image/convert.h"
#include "image/ext4_io.h"

#define EXT4_SEED_SIZE 32

struct ext4 {
    ext2_filsys fs;
    blk64_t next_block; /* no search goes back behind these two */
    ext2_ino_t next_inode;
    struct buffer dropped; /* of struct block_run */
};

struct block_run {
    blk64_t start;
    blk64_t count;
};

/* On a disk of zeros, and without a root folder. The same seed gives the same file system. */
int ext4_format(struct ext4 *ext4, int disk, const uint8_t seed[EXT4_SEED_SIZE], struct error *err);
int ext4_open(struct ext4 *ext4, int disk, struct error *err);

/* Until this has succeeded, the disk holds no file system. */
int ext4_commit(struct ext4 *ext4, struct converted *out, struct error *err);

/* A zeroed one is fine. */
void ext4_close(struct ext4 *ext4);

/* Takes at least one block, and at most `wanted`. */
int ext4_take_blocks(struct ext4 *ext4, blk64_t wanted, struct block_run *out, struct error *err);

/* The commit frees it, and makes it read as zeros. */
void ext4_drop_block(struct ext4 *ext4, blk64_t block);

int ext4_take_inode(struct ext4 *ext4, bool folder, ext2_ino_t *out, struct error *err);

/* Turns a result of libext2fs into 0, or into -1 and an error. */
static inline int ext4_check(errcode_t code, const char *action, struct error *err)
{
    if (code == 0)
        return 0;
    if (code < EXT2_ET_BASE)
        return error_system(err, (int)code, "%s", action);
    return error_set(err, ERROR_INTERNAL, "%s: %s", action, error_message(code));
}

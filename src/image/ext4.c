/*
 * The file system starts as one block group, and gains another whenever it runs out of blocks or
 * inodes. With meta_bg a group brings its own descriptors, so growing moves nothing, here or in the
 * guest. A new group's inode table is never written: the disk there is zeros already.
 *
 * Blocks and inodes are handed out in rising order, so a layer's files lie as they did in its tar.
 * There is no metadata_csum, because the store checks every block and a guest would pay again.
 */
#include "image/ext4.h"

#include <errno.h>

#include "base/memory.h"

#define GROUP_BLOCKS (UINT64_C(8) * EXT4_BLOCK)
#define GROUP_INODES 8192
#define JOURNAL_BLOCKS (64 * MiB / EXT4_BLOCK)

/* Stands for the present, so that a layer always converts to the same bytes. */
#define FIXED_TIME 1

static errcode_t make_room_for_group(ext2_filsys fs)
{
    if (fs->group_desc_count % EXT2_DESC_PER_BLOCK(fs->super) == 0) {
        fs->group_desc = xreallocarray(fs->group_desc, fs->desc_blocks + 1, EXT4_BLOCK);
        memset((char *)fs->group_desc + fs->desc_blocks++ * EXT4_BLOCK, 0, EXT4_BLOCK);
    }
    fs->group_desc_count++;
    ext2fs_blocks_count_add(fs->super, GROUP_BLOCKS);
    ext2fs_free_blocks_count_add(fs->super, GROUP_BLOCKS);
    fs->super->s_inodes_count += GROUP_INODES;
    fs->super->s_free_inodes_count += GROUP_INODES;

    blk64_t last_block = ext2fs_blocks_count(fs->super) - 1;
    ext2_ino_t last_inode = fs->super->s_inodes_count;
    errcode_t code = ext2fs_resize_block_bitmap2(last_block, last_block, fs->block_map);
    return code ? code : ext2fs_resize_inode_bitmap2(last_inode, last_inode, fs->inode_map);
}

static errcode_t add_group(ext2_filsys fs)
{
    dgrp_t group = fs->group_desc_count;
    if (group >= CONVERT_DISK_SIZE / EXT4_BLOCK / GROUP_BLOCKS)
        return EFBIG;
    errcode_t code = make_room_for_group(fs);
    if (code)
        return code;

    blk_t copies; /* of the superblock and the descriptors, with which some groups start */
    ext2fs_super_and_bgd_loc2(fs, group, NULL, NULL, NULL, &copies);
    blk64_t start = ext2fs_group_first_block2(fs, group);
    ext2fs_block_bitmap_loc_set(fs, group, start + copies);
    ext2fs_inode_bitmap_loc_set(fs, group, start + copies + 1);
    ext2fs_inode_table_loc_set(fs, group, start + copies + 2);
    ext2fs_bg_flags_set(fs, group, EXT2_BG_INODE_UNINIT | EXT2_BG_INODE_ZEROED);
    ext2fs_bg_itable_unused_set(fs, group, GROUP_INODES);
    ext2fs_bg_free_inodes_count_set(fs, group, GROUP_INODES);
    ext2fs_bg_free_blocks_count_set(fs, group, GROUP_BLOCKS);
    ext2fs_block_alloc_stats_range(fs, start, copies + 2 + fs->inode_blocks_per_group, +1);
    return 0;
}

/* The library calls this too, for the blocks of extent trees and of attributes. */
static errcode_t find_free_block(ext2_filsys fs, blk64_t goal, blk64_t *out)
{
    struct ext4 *ext4 = fs->priv_data;
    while (ext2fs_find_first_zero_block_bitmap2(fs->block_map, ext4->next_block,
                                                ext2fs_blocks_count(fs->super) - 1, out) != 0) {
        errcode_t code = add_group(fs);
        if (code)
            return code;
    }
    ext4->next_block = *out;
    return 0;
}

int ext4_take_blocks(struct ext4 *ext4, blk64_t wanted, struct block_run *out, struct error *err)
{
    ext2_filsys fs = ext4->fs;
    if (ext4_check(find_free_block(fs, 0, &out->start), "grow the file system", err) < 0)
        return -1;
    blk64_t end = MIN(out->start + wanted, ext2fs_blocks_count(fs->super)), taken;
    if (ext2fs_find_first_set_block_bitmap2(fs->block_map, out->start, end - 1, &taken) == 0)
        end = taken;
    out->count = end - out->start;
    ext2fs_block_alloc_stats_range(fs, out->start, out->count, +1);
    return 0;
}

void ext4_drop_block(struct ext4 *ext4, blk64_t block)
{
    struct buffer *dropped = &ext4->dropped;
    struct block_run *last =
        dropped->len ? (struct block_run *)(dropped->data + dropped->len) - 1 : NULL;
    if (last && last->start + last->count == block)
        last->count++;
    else
        buffer_append(dropped, &(struct block_run){ block, 1 }, sizeof(*last));
}

int ext4_take_inode(struct ext4 *ext4, bool folder, ext2_ino_t *out, struct error *err)
{
    ext2_filsys fs = ext4->fs;
    while (ext2fs_find_first_zero_inode_bitmap2(fs->inode_map, ext4->next_inode,
                                                fs->super->s_inodes_count, out) != 0) {
        if (ext4_check(add_group(fs), "grow the file system", err) < 0)
            return -1;
    }
    ext4->next_inode = *out;
    ext2fs_inode_alloc_stats2(fs, *out, +1, folder);
    return 0;
}

static void adopt(struct ext4 *ext4)
{
    ext4->next_inode = EXT2_FIRST_INO(ext4->fs->super);
    ext4->fs->priv_data = ext4;
    ext4->fs->now = FIXED_TIME;
    ext4->fs->flags &= ~EXT2_FLAG_MASTER_SB_ONLY;
    ext2fs_set_alloc_block_callback(ext4->fs, find_free_block, NULL);
}

static void personalise(struct ext2_super_block *super, const uint8_t seed[EXT4_SEED_SIZE])
{
    memcpy(super->s_uuid, seed, sizeof(super->s_uuid));
    memcpy(super->s_hash_seed, seed + sizeof(super->s_uuid), sizeof(super->s_hash_seed));
    super->s_def_hash_version = EXT2_HASH_HALF_MD4;
    super->s_flags = EXT2_FLAGS_SIGNED_HASH;
    super->s_mkfs_time = super->s_lastcheck = FIXED_TIME;
}

int ext4_format(struct ext4 *ext4, int disk, const uint8_t seed[EXT4_SEED_SIZE], struct error *err)
{
    struct ext2_super_block shape = {
        .s_rev_level = EXT2_DYNAMIC_REV,
        .s_log_block_size = 2,
        .s_blocks_count = GROUP_BLOCKS,
        .s_inodes_count = GROUP_INODES,
        .s_inode_size = 256,
        .s_log_groups_per_flex = 4,
        .s_max_mnt_count = -1,
        .s_default_mount_opts = EXT2_DEFM_XATTR_USER | EXT2_DEFM_ACL,
        .s_feature_compat = EXT2_FEATURE_COMPAT_EXT_ATTR | EXT2_FEATURE_COMPAT_DIR_INDEX,
        .s_feature_incompat = EXT2_FEATURE_INCOMPAT_FILETYPE | EXT2_FEATURE_INCOMPAT_META_BG |
                              EXT3_FEATURE_INCOMPAT_EXTENTS | EXT4_FEATURE_INCOMPAT_FLEX_BG,
        .s_feature_ro_compat =
            EXT2_FEATURE_RO_COMPAT_SPARSE_SUPER | EXT2_FEATURE_RO_COMPAT_LARGE_FILE |
            EXT4_FEATURE_RO_COMPAT_HUGE_FILE | EXT4_FEATURE_RO_COMPAT_GDT_CSUM |
            EXT4_FEATURE_RO_COMPAT_DIR_NLINK | EXT4_FEATURE_RO_COMPAT_EXTRA_ISIZE,
    };
    initialize_ext2_error_table();
    AUTO_FREE char *name = xasprintf("%d", disk);
    errcode_t code = ext2fs_initialize(name, EXT2_FLAG_64BITS, &shape, &ext4_io_manager, &ext4->fs);
    if (ext4_check(code, "make a file system", err) < 0)
        return -1;
    ext2_filsys fs = ext4->fs;
    adopt(ext4);
    personalise(fs->super, seed);
    if (ext4_check(ext2fs_allocate_tables(fs), "place the inode table", err) < 0)
        return -1;
    ext2fs_bg_flags_set(fs, 0, EXT2_BG_INODE_ZEROED);
    for (ext2_ino_t reserved = 1; reserved < EXT2_FIRST_INO(fs->super); reserved++)
        ext2fs_inode_alloc_stats2(fs, reserved, +1, reserved == EXT2_ROOT_INO);

    int flags = EXT2_MKJOURNAL_LAZYINIT | EXT2_MKJOURNAL_NO_MNT_CHECK;
    return ext4_check(ext2fs_add_journal_inode2(fs, JOURNAL_BLOCKS, 0, flags), "make the journal",
                      err);
}

int ext4_open(struct ext4 *ext4, int disk, struct error *err)
{
    initialize_ext2_error_table();
    AUTO_FREE char *name = xasprintf("%d", disk);
    errcode_t code = ext2fs_open2(name, NULL, EXT2_FLAG_RW | EXT2_FLAG_64BITS, 0, 0,
                                  &ext4_io_manager, &ext4->fs);
    if (ext4_check(code, "open the file system of the layers below", err) < 0)
        return -1;
    adopt(ext4);
    return ext4_check(ext2fs_read_bitmaps(ext4->fs), "read the bitmaps", err);
}

static int compare_runs(const void *a, const void *b)
{
    const struct block_run *left = a, *right = b;
    return (left->start > right->start) - (left->start < right->start);
}

/* Zeroed, or the guest's root could read from its disk what a layer has deleted. */
static int free_dropped(struct ext4 *ext4, struct error *err)
{
    struct block_run *runs = (struct block_run *)ext4->dropped.data;
    size_t count = ext4->dropped.len / sizeof(*runs);
    if (count)
        qsort(runs, count, sizeof(*runs), compare_runs);
    for (size_t i = 0; i < count;) {
        struct block_run run = runs[i++];
        while (i < count && runs[i].start == run.start + run.count)
            run.count += runs[i++].count;
        ext2fs_block_alloc_stats_range(ext4->fs, run.start, run.count, -1);
        if (ext4_check(io_channel_discard(ext4->fs->io, run.start, run.count),
                       "discard deleted files", err) < 0)
            return -1;
    }
    buffer_clear(&ext4->dropped);
    return 0;
}

int ext4_commit(struct ext4 *ext4, struct converted *out, struct error *err)
{
    ext2_filsys fs = ext4->fs;
    if (free_dropped(ext4, err) < 0 ||
        ext4_check(ext2fs_write_bitmaps(fs), "write the bitmaps", err) < 0 ||
        ext4_check(ext2fs_flush(fs), "write the file system", err) < 0)
        return -1;
    out->size = ext2fs_blocks_count(fs->super) * EXT4_BLOCK;
    out->used = out->size - ext2fs_free_blocks_count(fs->super) * EXT4_BLOCK;
    return 0;
}

void ext4_close(struct ext4 *ext4)
{
    if (ext4->fs)
        ext2fs_free(take_pointer(&ext4->fs));
    buffer_free(&ext4->dropped);
}

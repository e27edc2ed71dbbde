/*
 * How libext2fs reaches a disk on which every call is dear: through a write-back cache that makes
 * few and large ones. A channel's name is the number of an open descriptor, which it only borrows.
 */
#pragma once

#include <sys/types.h>

#include <ext2fs/ext2fs.h>

#define EXT4_BLOCK 4096

extern struct struct_io_manager ext4_io_manager;

/* An image's layers, each a plain tar, converted one upon the other. */
#include <unistd.h>

#include "image/tar_layer.h"
#include "scratch.h"

#define LAYER_LIMIT 3

/* In place of the real one, whose thread only the end of the process stops. */
struct tar_stream {
    struct feed feed;
};

ssize_t tar_stream_read(struct tar_stream *stream, const void **data, struct error *err)
{
    return feed_next(&stream->feed, (const uint8_t **)data, err);
}

struct census {
    ext2_filsys fs;
    struct buffer names;   /* of ext2_ino_t: one for each entry of a folder */
    struct buffer folders; /* of ext2_ino_t: those that are still to be read */
};

static int count_entry(ext2_ino_t folder, int kind, struct ext2_dir_entry *entry, int offset,
                       int size, char *block, void *context)
{
    struct census *census = context;
    int len = ext2fs_dirent_name_len(entry);
    REQUIRE(len > 0 && !memchr(entry->name, '/', len) && !memchr(entry->name, '\0', len));
    buffer_append(&census->names, &entry->inode, sizeof(ext2_ino_t));
    if (kind != DIRENT_OTHER_FILE)
        return 0;
    REQUIRE(len > 2 || memcmp(entry->name, "..", len) != 0);
    if (ext2fs_dirent_file_type(entry) == EXT2_FT_DIR)
        buffer_append(&census->folders, &entry->inode, sizeof(ext2_ino_t));
    return 0;
}

/* What fsck would ask first: each inode in use has as many names as it says, and no other has any.
 */
static void require_consistent(ext2_filsys fs)
{
    struct census census = { fs };
    buffer_append(&census.folders, &(ext2_ino_t){ EXT2_ROOT_INO }, sizeof(ext2_ino_t));
    while (census.folders.len > 0) {
        ext2_ino_t folder = *(ext2_ino_t *)census.folders.data;
        buffer_consume(&census.folders, sizeof(folder));
        REQUIRE(ext2fs_dir_iterate2(fs, folder, 0, NULL, count_entry, &census) == 0);
    }
    AUTO_FREE uint16_t *links = xcalloc(fs->super->s_inodes_count + 1, sizeof(*links));
    size_t named = 0;
    BUFFER_FOREACH (ext2_ino_t, number, &census.names)
        named += links[*number]++ == 0 && *number >= EXT2_FIRST_INO(fs->super);
    BUFFER_FOREACH (ext2_ino_t, number, &census.names) {
        struct ext2_inode inode;
        REQUIRE(ext2fs_test_inode_bitmap2(fs->inode_map, *number));
        REQUIRE(ext2fs_read_inode(fs, *number, &inode) == 0);
        REQUIRE(inode.i_links_count == links[*number]);
    }
    REQUIRE(fs->super->s_inodes_count - fs->super->s_free_inodes_count ==
            named + EXT2_FIRST_INO(fs->super) - 1);
    buffer_free(&census.names);
    buffer_free(&census.folders);
}

static int convert(int disk, bool first, const struct buffer *tar, struct error *err)
{
    static const uint8_t seed[EXT4_SEED_SIZE] = { 1 };
    __attribute__((cleanup(ext4_close))) struct ext4 ext4 = { 0 };
    __attribute__((cleanup(tree_close))) struct tree tree = { 0 };
    struct tar_stream stream = { { (const uint8_t *)buffer_text(tar), tar->len, 3000 } };
    struct converted converted;
    REQUIRE((first ? ext4_format(&ext4, disk, seed, err) : ext4_open(&ext4, disk, err)) == 0);
    if (tree_open(&tree, &ext4, first, err) < 0 || tar_layer_apply(&stream, &tree, err) < 0 ||
        tree_commit(&tree, err) < 0 || ext4_commit(&ext4, &converted, err) < 0)
        return -1;
    require_consistent(ext4.fs);
    return 0;
}

/* Formatting takes longer than most inputs, so it is done once, and the result is copied. */
static int make_empty_disk(void)
{
    static int original = -1;
    int disk = memfd_create("disk", MFD_CLOEXEC);
    REQUIRE(ftruncate(disk, CONVERT_DISK_SIZE) == 0);
    if (original < 0) {
        struct error err;
        REQUIRE(convert(original = disk, true, &(struct buffer){ 0 }, &err) == 0);
        return make_empty_disk();
    }
    for (off_t at = 0; (at = lseek(original, at, SEEK_DATA)) >= 0;) {
        off_t to = at;
        REQUIRE(copy_file_range(original, &at, disk, &to, lseek(original, at, SEEK_HOLE) - at, 0) >
                0);
    }
    return disk;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    AUTO_CLOSE int disk = make_empty_disk();
    AUTO_BUFFER struct buffer tar = { 0 };
    for (int layers = 0; layers < LAYER_LIMIT && take_part(&data, &len, &tar); layers++) {
        mend_tar(&tar);
        struct error err;
        if (convert(disk, false, &tar, &err) == 0)
            continue;
        /* The tar is at fault, and must be told so. */
        if (err.kind != ERROR_INVALID && err.kind != ERROR_TOO_LARGE)
            fprintf(stderr, "%s\n", err.message);
        REQUIRE(err.kind == ERROR_INVALID || err.kind == ERROR_TOO_LARGE);
        break;
    }
    return 0;
}

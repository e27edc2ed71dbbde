/* Real files have junk in their reserved fields and upper flags, so those are never looked at. */
#include "store/overlaybd/zfile.h"

#include <stdbool.h>
#include <string.h>

#include <ext2fs/ext2fs.h>
#include <lz4.h>
#include <zstd.h>

#include "base/memory.h"

#define MAGIC "ZFile\0\1\0tuji.yyf@Alibaba"
#define BLOCK_SIZE_LIMIT MiB
#define BLOCK_CRC_SEED 100007

enum {
    FLAG_HEADER = 1 << 0,
    FLAG_SEALED = 1 << 2,
    FLAG_HEADER_IS_FINAL = 1 << 3,
    FLAG_HAS_DIGESTS = 1 << 4,
    FLAG_TABLE_PACKED = 1 << 5,
};

enum {
    PACKED_LZ4 = 1,
    PACKED_ZSTD = 2,
};

/* The first and the last 512 bytes. */
struct label {
    char magic[24];
    uint32_t label_size;
    uint32_t digest;
    uint64_t flags;
    uint64_t table_offset;
    uint64_t block_count;
    uint64_t size;
    uint32_t table_digest;
    uint32_t reserved;
    uint32_t block_size;
    uint8_t packing;
    uint8_t level;
    uint8_t uses_dictionary;
    uint8_t reserved_too[5];
    uint32_t dictionary_size;
    uint8_t blocks_have_crc;
    uint8_t padding[423];
};

_Static_assert(sizeof(struct label) == 512, "a label is one sector");

struct zfile {
    struct bytes bytes;
    struct bytes *packed;
    struct label label;
    uint64_t *offsets; /* of each block, and of their end */
};

static int read_label(struct zfile *zfile, uint64_t offset, struct error *err)
{
    struct label *label = &zfile->label;
    if (bytes_read(zfile->packed, offset, sizeof(*label), label, err) < 0)
        return -1;
    bool is_header = label->flags & FLAG_HEADER;
    if (memcmp(label->magic, MAGIC, sizeof(label->magic)) != 0 || is_header != (offset == 0) ||
        (!is_header && !(label->flags & FLAG_SEALED)))
        return error_set(err, ERROR_INVALID, "its ZFile is cut short, or was never finished");
    return 0;
}

static int check_label(const struct label *label, struct error *err)
{
    if (label->packing != PACKED_LZ4 && label->packing != PACKED_ZSTD)
        return error_set(err, ERROR_UNSUPPORTED,
                         "its ZFile uses compression %u; Ramet reads LZ4 and zstd", label->packing);
    if (label->uses_dictionary || label->flags & FLAG_TABLE_PACKED)
        return error_set(err, ERROR_UNSUPPORTED, "its ZFile has a dictionary or a packed table");
    if (label->block_size > BLOCK_SIZE_LIMIT)
        return error_set(err, ERROR_TOO_LARGE, "its ZFile has blocks of over %ju bytes",
                         (uintmax_t)BLOCK_SIZE_LIMIT);
    if (label->block_size == 0 || label->size == 0 ||
        (label->size - 1) / label->block_size + 1 != label->block_count)
        return error_set(err, ERROR_INVALID, "its ZFile's blocks do not add up to its size");
    return 0;
}

static int read_table(struct zfile *zfile, struct error *err)
{
    const struct label *label = &zfile->label;
    size_t len = label->block_count * sizeof(uint32_t);
    if (len > zfile->packed->size)
        return error_set(err, ERROR_INVALID, "its ZFile's table is longer than the file");
    AUTO_FREE uint32_t *sizes = xmalloc(len);
    if (bytes_read(zfile->packed, label->table_offset, len, sizes, err) < 0)
        return -1;

    bool sound = !(label->flags & FLAG_HAS_DIGESTS) ||
                 ext2fs_crc32c_le(0, (uint8_t *)sizes, len) == label->table_digest;
    zfile->offsets = xcalloc(label->block_count + 1, sizeof(uint64_t));
    zfile->offsets[0] = sizeof(*label) + label->dictionary_size;
    for (size_t i = 0; sound && i < label->block_count; i++) {
        /* Neither compression grows a block by anything like this. */
        sound = sizes[i] > sizeof(uint32_t) && sizes[i] <= 2 * label->block_size + 128;
        zfile->offsets[i + 1] = zfile->offsets[i] + sizes[i];
    }
    return sound ? 0 : error_set(err, ERROR_INVALID, "its ZFile's table is damaged");
}

static int unpack_block(const struct zfile *zfile, uint64_t block, const uint8_t *packed,
                        uint8_t *out, struct error *err)
{
    const struct label *label = &zfile->label;
    size_t packed_len = zfile->offsets[block + 1] - zfile->offsets[block];
    size_t len = MIN(label->block_size, label->size - block * label->block_size);
    if (label->blocks_have_crc) {
        uint32_t crc;
        packed_len -= sizeof(crc);
        memcpy(&crc, packed + packed_len, sizeof(crc));
        if (crc != ext2fs_crc32c_le(BLOCK_CRC_SEED, packed, packed_len))
            return error_set(err, ERROR_INVALID, "block %ju of its ZFile fails its checksum",
                             (uintmax_t)block);
    }
    size_t got = label->packing == PACKED_ZSTD
                     ? ZSTD_decompress(out, len, packed, packed_len)
                     : (size_t)LZ4_decompress_safe((const char *)packed, (char *)out,
                                                   (int)packed_len, (int)len);
    if (got != len)
        return error_set(err, ERROR_INVALID, "block %ju of its ZFile is damaged", (uintmax_t)block);
    return 0;
}

static int zfile_read(struct bytes *bytes, uint64_t offset, size_t len, void *out,
                      struct error *err)
{
    const struct zfile *zfile = (struct zfile *)bytes;
    size_t block_size = zfile->label.block_size;
    uint64_t first = offset / block_size, end = (offset + len + block_size - 1) / block_size;
    const uint64_t *offsets = zfile->offsets;

    AUTO_FREE uint8_t *packed = xmalloc(offsets[end] - offsets[first]);
    AUTO_FREE uint8_t *plain = xmalloc((end - first) * block_size);
    if (bytes_read(zfile->packed, offsets[first], offsets[end] - offsets[first], packed, err) < 0)
        return -1;
    for (uint64_t block = first; block < end; block++) {
        if (unpack_block(zfile, block, packed + (offsets[block] - offsets[first]),
                         plain + (block - first) * block_size, err) < 0) {
            bytes_forget(zfile->packed, offsets[block], offsets[block + 1] - offsets[block]);
            return -1;
        }
    }
    memcpy(out, plain + offset % block_size, len);
    return 0;
}

static void zfile_close(struct bytes *bytes)
{
    struct zfile *zfile = (struct zfile *)bytes;
    bytes_close(zfile->packed);
    free(zfile->offsets);
    free(zfile);
}

static int load(struct zfile *zfile, _Atomic int64_t *allowance, struct error *err)
{
    if (read_label(zfile, 0, err) < 0 ||
        (!(zfile->label.flags & FLAG_HEADER_IS_FINAL) &&
         read_label(zfile, zfile->packed->size - sizeof(struct label), err) < 0) ||
        check_label(&zfile->label, err) < 0 ||
        allowance_spend(allowance, zfile->label.block_count, sizeof(*zfile->offsets), err) < 0)
        return -1;
    zfile->bytes.size = zfile->label.size;
    return read_table(zfile, err);
}

struct bytes *zfile_unwrap(struct bytes *outer, _Atomic int64_t *allowance, struct error *err)
{
    char magic[sizeof(MAGIC) - 1];
    if (bytes_read(outer, 0, sizeof(magic), magic, err) < 0) {
        bytes_close(outer);
        return NULL;
    }
    if (memcmp(magic, MAGIC, sizeof(magic)) != 0)
        return outer;

    struct zfile *zfile = xmalloc(sizeof(*zfile));
    *zfile = (struct zfile){ { 0, zfile_read, zfile_close }, outer };
    if (load(zfile, allowance, err) == 0)
        return &zfile->bytes;
    zfile_close(&zfile->bytes);
    return NULL;
}

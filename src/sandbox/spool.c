/*
 * The file is a header, then a ring of SPOOL_CAPACITY bytes of records, in the host's byte order.
 *
 * The header is the commit point: records are written first and count only once it says so, and it
 * lies within one page, so no kill can tear it and rewriting it needs no new disk space.
 *
 * No record crosses the end of a block: output is split there, and the record before a gap too
 * small for another is padded. So each block starts with a record, and dropping or skipping output
 * needs no scan. Each record says how much each lane held before it, so an offset in a lane is
 * found by bisection. Its checksum covers its place, which exposes one from an earlier lap.
 */
#include "sandbox/spool.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>
#include <zlib.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#define SPOOL_MAGIC "RMTSPOOL"
#define SPOOL_VERSION 2
#define RING_OFFSET (4 * KiB)

static_assert(sizeof(struct spool_header) == 632, "the header is stored, and has no padding");

/* Version 1's is the same as far as it goes. */
#define FIRST_HEADER_SIZE offsetof(struct spool_header, status.record)

struct record {
    uint32_t checksum;
    uint16_t len;
    uint8_t lane;
    uint8_t padding;
    uint64_t before[LANE_COUNT];
};

static uint64_t block_start(uint64_t place)
{
    return place - place % SPOOL_BLOCK;
}

static uint64_t left_in_block(uint64_t place)
{
    return SPOOL_BLOCK - place % SPOOL_BLOCK;
}

static uint64_t file_offset(uint64_t place)
{
    return RING_OFFSET + place % SPOOL_CAPACITY;
}

/* The first place from which no more than limit bytes lead up to the end. */
static uint64_t place_within(uint64_t start, uint64_t end, uint64_t limit)
{
    return end - start <= limit ? start : MIN(end, block_start(end - limit + SPOOL_BLOCK - 1));
}

static size_t header_size(const struct spool_header *header)
{
    return header->version == 1 ? FIRST_HEADER_SIZE : sizeof(*header);
}

static uint32_t header_checksum(struct spool_header header)
{
    header.checksum = 0;
    return crc32_z(0, (const uint8_t *)&header, header_size(&header));
}

static struct spool_header sealed(struct spool_header header)
{
    memcpy(header.magic, SPOOL_MAGIC, sizeof(header.magic));
    header.version = SPOOL_VERSION;
    header.checksum = header_checksum(header);
    return header;
}

/* A checksum shows no more than that a header is as someone wrote it, perhaps on another node. */
static bool header_is_sound(const struct spool_header *header)
{
    return header->start <= header->end && header->end <= INT64_MAX &&
           header->end - header->start <= SPOOL_CAPACITY && header->delivered <= header->end &&
           left_in_block(header->end) > sizeof(struct record) &&
           memchr(header->status.tag, '\0', COMMAND_LABEL_SIZE) &&
           memchr(header->idempotency_key, '\0', COMMAND_LABEL_SIZE);
}

static int read_header(struct spool_header *header, const void *data, size_t len, struct error *err)
{
    *header = (struct spool_header){ 0 };
    memcpy(header, data, MIN(len, FIRST_HEADER_SIZE));
    memcpy(header, data, MIN(len, header_size(header)));
    if (memcmp(header->magic, SPOOL_MAGIC, sizeof(header->magic)) != 0)
        return error_set(err, ERROR_INTERNAL, "not a command's output");
    if (header->version == 0 || header->version > SPOOL_VERSION)
        return error_set(err, ERROR_INTERNAL, "a command's output has the unknown version %u",
                         header->version);
    if (header->checksum != header_checksum(*header) || !header_is_sound(header))
        return error_set(err, ERROR_INTERNAL, "the header of a command's output is damaged");
    return 0;
}

static int write_header(int fd, const struct spool_header *header)
{
    struct spool_header stored = sealed(*header);
    return pwrite_all(fd, &stored, sizeof(stored), 0);
}

static int write_ring(int fd, uint64_t place, const uint8_t *data, size_t len)
{
    size_t first = MIN(len, SPOOL_CAPACITY - place % SPOOL_CAPACITY);
    if (pwrite_all(fd, data, first, file_offset(place)) < 0)
        return -1;
    return first < len ? pwrite_all(fd, data + first, len - first, RING_OFFSET) : 0;
}

static int read_ring(const struct spool *spool, uint64_t place, size_t len, struct buffer *out,
                     struct error *err)
{
    if (len == 0)
        return 0;
    size_t first = MIN(len, SPOOL_CAPACITY - place % SPOOL_CAPACITY);
    uint8_t *room = buffer_reserve(out, len);
    AUTO_CLOSE int fd = open(spool->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || pread_all(fd, room, first, file_offset(place)) < 0 ||
        pread_all(fd, room + first, len - first, RING_OFFSET) < 0)
        return error_system(err, errno, "read a command's output");
    buffer_commit(out, len);
    return 0;
}

static int create_file(struct spool *out, const char *folder, const struct spool_header *header,
                       const uint8_t *records, struct error *err)
{
    const int flags = O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC;
    out->header = *header;
    out->path = xasprintf("%s/%" PRIu64 ".spool", folder, header->stream_id);
    AUTO_CLOSE int fd = open(out->path, flags, 0600);
    if (fd < 0 && errno == ENOENT) {
        if (make_folders(folder, 0700, err) < 0)
            return -1;
        fd = open(out->path, flags, 0600);
    }
    if (fd < 0 || write_ring(fd, header->start, records, spool_size(out)) < 0 ||
        write_header(fd, header) < 0) {
        error_system(err, errno, "keep a command's output on the host");
        unlink(out->path);
        return -1;
    }
    return 0;
}

int spool_create(struct spool *out, const char *folder, const struct spool_header *header,
                 struct error *err)
{
    assert(header->start == header->end);
    return create_file(out, folder, header, (const uint8_t *)"", err);
}

int spool_load(struct spool *out, const char *folder, const char *name, struct error *err)
{
    out->path = xasprintf("%s/%s", folder, name);
    AUTO_CLOSE int fd = open(out->path, O_RDONLY | O_CLOEXEC);
    uint8_t stored[sizeof(out->header)];
    ssize_t len = fd < 0 ? -1 : TEMP_FAILURE_RETRY(read(fd, stored, sizeof(stored)));
    if (len < 0)
        return error_system(err, errno, "read %s", out->path);
    return read_header(&out->header, stored, len, err) < 0 ? error_wrap(err, "%s", out->path) : 0;
}

ssize_t spool_import(struct spool *out, const char *folder, const uint8_t *data, size_t len,
                     struct error *err)
{
    struct spool_header header;
    if (read_header(&header, data, len, err) < 0)
        return -1;
    size_t size = header_size(&header) + (header.end - header.start);
    if (len < size)
        return error_set(err, ERROR_INTERNAL, "a command's saved output is cut short");
    return create_file(out, folder, &header, data + header_size(&header), err) < 0 ? -1
                                                                                   : (ssize_t)size;
}

int spool_export(const struct spool *spool, uint64_t limit, struct buffer *out, struct error *err)
{
    struct spool_header image = spool->header;
    image.start = place_within(MAX(image.start, image.delivered), image.end, limit);
    image = sealed(image);
    buffer_append(out, &image, sizeof(image));
    return read_ring(spool, image.start, image.end - image.start, out, err);
}

void spool_free(struct spool *spool)
{
    free(take_pointer(&spool->path));
}

int spool_commit(struct spool *spool, struct error *err)
{
    AUTO_CLOSE int fd = open(spool->path, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || write_header(fd, &spool->header) < 0)
        return error_system(err, errno, "write %s", spool->path);
    return 0;
}

static uint32_t record_checksum(uint64_t place, const uint8_t *record, size_t data_len)
{
    const size_t skip = offsetof(struct record, len);
    uint32_t seed = crc32_z(0, (const uint8_t *)&place, sizeof(place));
    return crc32_z(seed, record + skip, sizeof(struct record) - skip + data_len);
}

static size_t record_size(const struct record *record)
{
    return sizeof(*record) + record->len + record->padding;
}

void spool_batch_add(struct spool_batch *batch, enum output_lane lane, const uint8_t *data,
                     size_t len)
{
    struct spool_header *header = &batch->header;
    if (len > 0)
        header->status.checksums[lane] = crc32_z(header->status.checksums[lane], data, len);
    while (len > 0) {
        size_t room = left_in_block(header->end) - sizeof(struct record);
        struct record record = { .len = MIN(len, room), .lane = lane };
        if (room - record.len <= sizeof(record))
            record.padding = room - record.len;
        memcpy(record.before, header->status.written, sizeof(record.before));

        uint8_t *stored = buffer_reserve(&batch->records, record_size(&record));
        memcpy(stored, &record, sizeof(record));
        memcpy(stored + sizeof(record), data, record.len);
        memset(stored + sizeof(record) + record.len, 0, record.padding);
        record.checksum = record_checksum(header->end, stored, record.len);
        memcpy(stored, &record.checksum, sizeof(record.checksum));
        buffer_commit(&batch->records, record_size(&record));

        header->end += record_size(&record);
        header->status.written[lane] += record.len;
        data += record.len;
        len -= record.len;
    }
}

uint64_t spool_batch_start(const struct spool_batch *batch)
{
    return place_within(batch->header.start, batch->header.end, SPOOL_CAPACITY);
}

int spool_append(struct spool *spool, const struct spool_batch *batch, struct error *err)
{
    struct spool_header next = batch->header;
    next.start = MAX(spool->header.start, spool_batch_start(batch));
    assert(next.start <= spool->header.end);

    /* What the ring is about to overwrite must be given up first. */
    if (next.start > spool->header.start) {
        spool->header.start = next.start;
        if (spool_commit(spool, err) < 0)
            return -1;
    }
    AUTO_CLOSE int fd = open(spool->path, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || write_ring(fd, spool->header.end, batch->records.data, batch->records.len) < 0 ||
        write_header(fd, &next) < 0)
        return error_system(err, errno, "write %s", spool->path);
    spool->header = next;
    return 0;
}

int spool_trim(struct spool *spool, uint64_t place, struct error *err)
{
    uint64_t from = spool->header.start;
    uint64_t to = block_start(place);
    if (to <= from)
        return 0;
    spool->header.start = to;
    AUTO_CLOSE int fd = open(spool->path, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || write_header(fd, &spool->header) < 0)
        return error_system(err, errno, "write %s", spool->path);
    for (; from < to; from += left_in_block(from))
        if (fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)file_offset(from),
                      (off_t)left_in_block(from)) < 0)
            return error_system(err, errno, "free part of %s", spool->path);
    return 0;
}

static struct record record_at(const uint8_t *data)
{
    struct record record;
    memcpy(&record, data, sizeof(record));
    return record;
}

static bool record_is_whole(uint64_t place, const uint8_t *data, size_t len)
{
    if (len < sizeof(struct record))
        return false;
    struct record record = record_at(data);
    return record_size(&record) <= len && record.lane < LANE_COUNT &&
           record.checksum == record_checksum(place, data, record.len);
}

int spool_read(const struct spool *spool, uint64_t place, struct buffer *records, struct error *err)
{
    assert(spool->header.start <= place && place <= spool->header.end);
    size_t len = MIN(left_in_block(place), spool->header.end - place);
    buffer_clear(records);
    if (read_ring(spool, place, len, records, err) < 0)
        return -1;
    for (size_t at = 0; at < len;) {
        if (!record_is_whole(place + at, records->data + at, len - at)) {
            buffer_clear(records);
            return error_set(err, ERROR_INTERNAL, "the host's copy of the output is damaged");
        }
        struct record record = record_at(records->data + at);
        at += record_size(&record);
    }
    return 0;
}

enum output_lane spool_next_lane(const struct buffer *records)
{
    return record_at(records->data).lane;
}

struct spool_piece spool_next_piece(struct buffer *records, uint64_t *place)
{
    struct record record = record_at(records->data);
    struct spool_piece piece = {
        .lane = record.lane,
        .offset = record.before[record.lane],
        .data = records->data + sizeof(record),
        .len = record.len,
    };
    buffer_consume(records, record_size(&record));
    *place += record_size(&record);
    return piece;
}

/* The start of the last block before which the lane held no more than offset, or of the first. */
static int find_block(const struct spool *spool, enum output_lane lane, uint64_t offset,
                      uint64_t *place, struct error *err)
{
    AUTO_BUFFER struct buffer records = { 0 };
    uint64_t low = spool->header.start / SPOOL_BLOCK;
    uint64_t high = (spool->header.end + SPOOL_BLOCK - 1) / SPOOL_BLOCK;
    while (low + 1 < high) {
        uint64_t middle = (low + high) / 2;
        if (spool_read(spool, middle * SPOOL_BLOCK, &records, err) < 0)
            return -1;
        *(record_at(records.data).before[lane] <= offset ? &low : &high) = middle;
    }
    *place = MAX(low * SPOOL_BLOCK, spool->header.start);
    return 0;
}

int spool_copy_lane(const struct spool *spool, enum output_lane lane, uint64_t *offset,
                    size_t limit, struct buffer *out, struct error *err)
{
    uint64_t place;
    if (find_block(spool, lane, *offset, &place, err) < 0)
        return -1;

    AUTO_BUFFER struct buffer records = { 0 };
    size_t copied = 0;
    while (place < spool->header.end && copied < limit) {
        if (records.len == 0 && spool_read(spool, place, &records, err) < 0)
            return -1;
        struct spool_piece piece = spool_next_piece(&records, &place);
        if (piece.lane != lane || piece.offset + piece.len <= *offset)
            continue;
        if (copied == 0)
            *offset = MAX(*offset, piece.offset);
        size_t skip = *offset + copied - piece.offset;
        if (skip > piece.len)
            return error_set(err, ERROR_INTERNAL, "the host's copy of the output is damaged");
        size_t len = MIN(piece.len - skip, limit - copied);
        buffer_append(out, piece.data + skip, len);
        copied += len;
    }
    if (copied == 0)
        *offset = MAX(*offset, spool->header.status.written[lane]);
    return 0;
}

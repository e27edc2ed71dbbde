/* Inflating takes about as long as hashing and writing together, so the reader's thread hashes. */
#include "image/tar_stream.h"

#include <archive.h>
#include <errno.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/thread.h"

#define CHUNK_SIZE (256 * KiB)
#define CHUNK_COUNT 16

struct chunk {
    ssize_t len; /* the last one has 0, or -1 after a failure */
    uint8_t data[CHUNK_SIZE];
};

struct tar_stream {
    /* The inflating thread's. */
    int blob;
    uint64_t limit;
    uint64_t inflated;
    uint8_t input[CHUNK_SIZE];
    struct error failure;

    /* The reader's. */
    EVP_MD_CTX *hash;
    bool holding; /* the oldest chunk */

    /* Guards the counts. The waits need no deadline, because the process as a whole has one. */
    pthread_mutex_t lock;
    pthread_cond_t moved;
    size_t filled;
    size_t emptied;
    struct chunk chunks[CHUNK_COUNT];
};

static la_ssize_t read_blob(struct archive *archive, void *context, const void **data)
{
    struct tar_stream *stream = context;
    *data = stream->input;
    ssize_t len = TEMP_FAILURE_RETRY(read(stream->blob, stream->input, sizeof(stream->input)));
    return len < 0 ? error_system(&stream->failure, errno, "read the layer") : len;
}

static int explain(struct tar_stream *stream, struct archive *archive)
{
    if (stream->failure.errnum)
        return -1;
    const char *reason = archive_error_string(archive);
    return error_set(&stream->failure, ERROR_INVALID, "the layer is truncated or damaged: %s",
                     reason ? reason : "it ends too soon");
}

static struct chunk *await_room(struct tar_stream *stream)
{
    LOCK(&stream->lock);
    while (stream->filled - stream->emptied == CHUNK_COUNT)
        condition_wait(&stream->moved, &stream->lock, NEVER);
    return &stream->chunks[stream->filled % CHUNK_COUNT];
}

static void publish(struct tar_stream *stream, struct chunk *chunk, ssize_t len)
{
    LOCK(&stream->lock);
    chunk->len = len;
    stream->filled++;
    pthread_cond_signal(&stream->moved);
}

static int inflate_all(struct tar_stream *stream, struct archive *archive)
{
    struct archive_entry *entry;
    if (archive_read_open(archive, stream, NULL, read_blob, NULL) != ARCHIVE_OK)
        return explain(stream, archive);
    int status = archive_read_next_header(archive, &entry);
    if (status != ARCHIVE_OK)
        return status == ARCHIVE_EOF ? 0 : explain(stream, archive);
    for (;;) {
        struct chunk *chunk = await_room(stream);
        ssize_t len = archive_read_data(archive, chunk->data, sizeof(chunk->data));
        if (len <= 0)
            return len == 0 ? 0 : explain(stream, archive);
        stream->inflated += len;
        if (stream->inflated > stream->limit)
            return error_set(&stream->failure, ERROR_TOO_LARGE,
                             "the layer inflates past the limit of %" PRIu64 " bytes",
                             stream->limit);
        publish(stream, chunk, len);
    }
}

static void run(void *context)
{
    struct tar_stream *stream = context;
    struct archive *archive = archive_read_new();
    archive_read_support_filter_gzip(archive);
    archive_read_support_filter_zstd(archive);
    archive_read_support_format_raw(archive);
    archive_read_support_format_empty(archive);
    ssize_t result = inflate_all(stream, archive);

    /* Padding may follow the compressed data, and whoever feeds a pipe waits to be rid of it. */
    const void *ignored;
    for (bool more = result == 0; more; more = result > 0)
        result = read_blob(archive, stream, &ignored);
    archive_read_free(archive);
    publish(stream, await_room(stream), result);
}

struct tar_stream *tar_stream_open(int blob, uint64_t limit, struct error *err)
{
    AUTO_FREE struct tar_stream *stream = xcalloc(1, sizeof(*stream));
    stream->blob = blob;
    stream->limit = limit;
    stream->hash = EVP_MD_CTX_new();
    if (!stream->hash || !EVP_DigestInit_ex(stream->hash, EVP_sha256(), NULL))
        error_fill(err, ERROR_INTERNAL, "OpenSSL offers no SHA-256");
    else if (thread_start(NULL, "inflate", run, stream, err) == 0)
        return take_pointer(&stream);
    EVP_MD_CTX_free(stream->hash);
    return NULL;
}

static const struct chunk *await_chunk(struct tar_stream *stream)
{
    LOCK(&stream->lock);
    if (stream->holding) {
        stream->emptied++;
        pthread_cond_signal(&stream->moved);
    }
    while (stream->filled == stream->emptied)
        condition_wait(&stream->moved, &stream->lock, NEVER);
    return &stream->chunks[stream->emptied % CHUNK_COUNT];
}

ssize_t tar_stream_read(struct tar_stream *stream, const void **data, struct error *err)
{
    const struct chunk *chunk = await_chunk(stream);
    stream->holding = chunk->len > 0;
    if (chunk->len < 0)
        *err = stream->failure;
    else
        EVP_DigestUpdate(stream->hash, chunk->data, chunk->len);
    *data = chunk->data;
    return chunk->len;
}

int tar_stream_finish(struct tar_stream *stream, uint8_t digest[TAR_DIGEST_SIZE], struct error *err)
{
    const void *ignored;
    ssize_t len;
    while ((len = tar_stream_read(stream, &ignored, err)) > 0)
        continue;
    if (len < 0)
        return -1;
    EVP_DigestFinal_ex(stream->hash, digest, NULL);
    return 0;
}

#include "api/gunzip.h"

#define ZLIB_CONST
#include <zlib.h>

#include "base/memory.h"

/* Added to the window's size, this asks zlib for the gzip wrapper. */
#define GZIP_ONLY 16

struct gunzip {
    multipart_source *source;
    void *context;
    z_stream zlib;
    bool between_members;
    uint8_t output[64 * KiB];
};

static void *allocate(void *unused, unsigned count, unsigned size)
{
    return xcalloc(count, size);
}

static void release(void *unused, void *memory)
{
    free(memory);
}

struct gunzip *gunzip_open(multipart_source *source, void *context)
{
    struct gunzip *gunzip = xcalloc(1, sizeof(*gunzip));
    gunzip->source = source;
    gunzip->context = context;
    gunzip->zlib = (z_stream){ .zalloc = allocate, .zfree = release };
    inflateInit2(&gunzip->zlib, MAX_WBITS + GZIP_ONLY);
    return gunzip;
}

/* Returns 1 with more input, or 0 at a proper end. */
static int refill(struct gunzip *gunzip, struct error *err)
{
    ssize_t len = gunzip->source(gunzip->context, &gunzip->zlib.next_in, err);
    if (len == 0 && !gunzip->between_members)
        return error_set(err, ERROR_INVALID, "the gzip data is cut short");
    gunzip->zlib.avail_in = MAX(len, 0);
    return (int)MIN(len, 1);
}

ssize_t gunzip_read(void *context, const uint8_t **data, struct error *err)
{
    struct gunzip *gunzip = context;
    z_stream *zlib = &gunzip->zlib;
    zlib->next_out = gunzip->output;
    zlib->avail_out = sizeof(gunzip->output);
    while (zlib->avail_out == sizeof(gunzip->output)) {
        /* zlib holds back no output once it has taken a member's trailer, its last input. */
        int more = zlib->avail_in ? 1 : refill(gunzip, err);
        if (more <= 0)
            return more;
        int result = inflate(zlib, Z_NO_FLUSH);
        if (result != Z_OK && result != Z_STREAM_END)
            return error_set(err, ERROR_INVALID, "the gzip data is damaged: %s",
                             zlib->msg ? zlib->msg : zError(result));
        gunzip->between_members = result == Z_STREAM_END;
        if (gunzip->between_members)
            inflateReset(zlib);
    }
    *data = gunzip->output;
    return (ssize_t)(sizeof(gunzip->output) - zlib->avail_out);
}

void gunzip_close(struct gunzip **gunzip)
{
    if (*gunzip)
        inflateEnd(&(*gunzip)->zlib);
    free(take_pointer(gunzip));
}

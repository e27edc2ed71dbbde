/* A registry's blob: tar, ZFile and LSMT. */
#include "base/memory.h"
#include "fuzz.h"
#include "store/overlaybd/lsmt.h"

#define SECTORS 64

struct blob {
    struct bytes bytes;
    const uint8_t *data;
    bool closed;
};

static int blob_read(struct bytes *bytes, uint64_t offset, size_t len, void *out, struct error *err)
{
    memcpy(out, ((struct blob *)bytes)->data + offset, len);
    return 0;
}

static void blob_close(struct bytes *bytes)
{
    ((struct blob *)bytes)->closed = true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    struct blob blob = { { len, blob_read, blob_close }, data };
    struct error err;
    _Atomic int64_t allowance = MiB;
    struct lsmt *layer = lsmt_open(&blob.bytes, &allowance, &err);
    uint8_t all[SECTORS][LSMT_SECTOR], one[LSMT_SECTOR];
    bool readable = layer && lsmt_read(&layer, 1, 0, SECTORS, all, &err) == 0;
    for (size_t sector = 0; readable && sector < SECTORS; sector += 7) {
        REQUIRE(lsmt_read(&layer, 1, sector, 1, one, &err) == 0);
        REQUIRE(memcmp(one, all[sector], LSMT_SECTOR) == 0);
    }
    lsmt_close(layer);
    REQUIRE(blob.closed);
    return 0;
}

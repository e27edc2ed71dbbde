/* A layer's file. Its checksums are mended first, or no change would get past them. */
#include <sys/mman.h>

#include <xxhash.h>

#include "base/file.h"
#include "fuzz.h"
#include "store/layer_file.h"

/* The input is the header, the index and the checksums; the data between them is left as holes. */
static int make_file(const uint8_t *data, size_t len)
{
    struct layer_header header;
    memcpy(&header, data, sizeof(header));
    data += sizeof(header);
    len -= sizeof(header);
    header.index_checksum =
        XXH3_64bits(data, MIN(len, (size_t)header.extent_count * sizeof(struct extent)));
    header.header_checksum = XXH3_64bits(&header, offsetof(struct layer_header, header_checksum));

    int fd = memfd_create("layer", MFD_CLOEXEC);
    REQUIRE(pwrite_all(fd, &header, sizeof(header), 0) == 0);
    REQUIRE(pwrite_all(fd, data, len, (PLACE_FIRST + (uint64_t)header.data_blocks) * LAYER_BLOCK) ==
            0);
    return fd;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    if (len < sizeof(struct layer_header))
        return 0;
    AUTO_CLOSE int fd = make_file(data, len);
    AUTO_EXTENTS struct extents index = { 0 };
    struct layer_header header;
    struct error err;
    if (layer_file_load(fd, &header, &index, &err) < 0)
        return 0;

    uint64_t reached = 0;
    for (size_t i = 0; i < index.count; i++) {
        struct extent extent = index.items[i];
        REQUIRE(extent.start >= reached && extent.count > 0 && extent.place != PLACE_NONE);
        reached = (uint64_t)extent.start + extent.count;
        REQUIRE(reached * LAYER_BLOCK <= LAYER_SIZE_LIMIT);
        REQUIRE(extent.place == PLACE_ZEROS || (uint64_t)extent.place + extent.count <=
                                                   PLACE_FIRST + (uint64_t)header.data_blocks);
    }
    return 0;
}

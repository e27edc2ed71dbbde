#include "store/parts.h"

/* Set in the first length if there is a satchel, whose length then follows the three. */
#define HAS_SATCHEL (UINT64_C(1) << 63)

struct part_lengths {
    uint64_t machine;
    uint64_t devices;
    uint64_t host;
};

void snapshot_parts_free(struct snapshot_parts *parts)
{
    buffer_free(&parts->machine);
    buffer_free(&parts->devices);
    buffer_free(&parts->host);
    buffer_free(&parts->satchel);
}

void parts_encode(const struct snapshot_parts *parts, struct buffer *out)
{
    uint64_t satchel = parts->satchel.len;
    struct part_lengths lengths = { parts->machine.len | (satchel ? HAS_SATCHEL : 0),
                                    parts->devices.len, parts->host.len };
    buffer_append(out, &lengths, sizeof(lengths));
    if (satchel)
        buffer_append(out, &satchel, sizeof(satchel));
    buffer_append(out, parts->machine.data, parts->machine.len);
    buffer_append(out, parts->devices.data, parts->devices.len);
    buffer_append(out, parts->host.data, parts->host.len);
    buffer_append(out, parts->satchel.data, parts->satchel.len);
}

bool parts_decode(const uint8_t *data, size_t len, struct snapshot_parts *out)
{
    struct part_lengths lengths;
    uint64_t satchel = 0;
    size_t head = sizeof(lengths);
    if (len < head)
        return false;
    memcpy(&lengths, data, sizeof(lengths));
    if (lengths.machine & HAS_SATCHEL && len >= head + sizeof(satchel)) {
        lengths.machine &= ~HAS_SATCHEL;
        memcpy(&satchel, data + head, sizeof(satchel));
        head += sizeof(satchel);
    }
    if (lengths.machine > len || lengths.devices > len || lengths.host > len || satchel > len ||
        head + lengths.machine + lengths.devices + lengths.host + satchel != len)
        return false;

    *out = (struct snapshot_parts){ 0 };
    buffer_append(&out->machine, data + head, lengths.machine);
    buffer_append(&out->devices, data + head + lengths.machine, lengths.devices);
    buffer_append(&out->host, data + len - satchel - lengths.host, lengths.host);
    if (satchel)
        buffer_append(&out->satchel, data + len - satchel, satchel);
    return true;
}

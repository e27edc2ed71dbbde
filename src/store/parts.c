#include "store/parts.h"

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
}

void parts_encode(const struct snapshot_parts *parts, struct buffer *out)
{
    struct part_lengths lengths = { parts->machine.len, parts->devices.len, parts->host.len };
    buffer_append(out, &lengths, sizeof(lengths));
    buffer_append(out, parts->machine.data, lengths.machine);
    buffer_append(out, parts->devices.data, lengths.devices);
    buffer_append(out, parts->host.data, lengths.host);
}

bool parts_decode(const uint8_t *data, size_t len, struct snapshot_parts *out)
{
    struct part_lengths lengths;
    if (len < sizeof(lengths))
        return false;
    memcpy(&lengths, data, sizeof(lengths));
    if (lengths.machine > len || lengths.devices > len || lengths.host > len ||
        sizeof(lengths) + lengths.machine + lengths.devices + lengths.host != len)
        return false;

    *out = (struct snapshot_parts){ 0 };
    data += sizeof(lengths);
    buffer_append(&out->machine, data, lengths.machine);
    buffer_append(&out->devices, data + lengths.machine, lengths.devices);
    buffer_append(&out->host, data + lengths.machine + lengths.devices, lengths.host);
    return true;
}

#include "net/address.h"

#include <arpa/inet.h>
#include <ctype.h>

#include "base/memory.h"
#include "base/text.h"

#define LABEL_LIMIT 63

struct range range_around(uint32_t address, unsigned prefix)
{
    uint32_t host_bits = (uint32_t)(UINT64_C(0xffffffff) >> prefix);
    return (struct range){ .first = address & ~host_bits, .last = address | host_bits };
}

bool range_from_text(const char *text, struct range *out)
{
    const char *slash = strchrnul(text, '/');
    uint64_t prefix = 32;
    if (*slash && !text_to_u64(slash + 1, 32, &prefix))
        return false;

    AUTO_FREE char *dotted = xstrndup(text, slash - text);
    struct in_addr address;
    if (inet_pton(AF_INET, dotted, &address) != 1)
        return false;
    *out = range_around(ntohl(address.s_addr), prefix);
    return true;
}

struct address_text address_format(uint32_t address)
{
    struct address_text out;
    inet_ntop(AF_INET, &(struct in_addr){ htonl(address) }, out.text, sizeof(out.text));
    return out;
}

struct sockaddr_in address_with_port(uint32_t address, uint16_t port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET,
        .sin_port = htons(port),
        .sin_addr = { htonl(address) },
    };
}

bool name_parse(const void *bytes, size_t len, char out[NAME_SIZE])
{
    const uint8_t *text = bytes;
    if (len > 0 && text[len - 1] == '.')
        len--;
    if (len >= NAME_SIZE)
        return false;

    size_t label = 0;
    for (size_t i = 0; i < len; i++) {
        if (text[i] == '.' && label > 0)
            label = 0;
        else if (!name_allows_character(text[i]) || ++label > LABEL_LIMIT)
            return false;
        out[i] = (char)tolower(text[i]);
    }
    out[len] = '\0';
    /* No top-level domain is empty or a number. */
    return strspn(out + len - label, "0123456789") < label;
}

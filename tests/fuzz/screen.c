/* The plain HTTP that a guest sends to a domain which its rules allow. */
#include "fuzz.h"
#include "net/requests.h"

static bool parse(struct feed feed, struct buffer *passed)
{
    const struct feed sent = feed;
    struct requests *requests = requests_new();
    struct error err;
    int result = 0;
    const uint8_t *data;
    for (ssize_t len; result == 0 && (len = feed_next(&feed, &data, &err)) > 0;)
        result = requests_screen(requests, data, len, passed, &err);
    REQUIRE(passed->len <= sent.len && memcmp(buffer_text(passed), sent.data, passed->len) == 0);
    /* Until the host is known, only the method may go on. */
    REQUIRE(*requests_host(requests) || !strpbrk(buffer_text(passed), "/*:"));
    requests_free(requests);
    return result == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    require_same_in_pieces(data, len, parse);
    return 0;
}

/* A guest's query, and the same bytes as the reply of an outside server. */
#include "net/dns.h"

#include "base/text.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    struct dns_question question = { .id = 1, .type = DNS_TYPE_A, .name = "a.test" }, again;
    AUTO_BUFFER struct buffer query = { 0 };
    AUTO_BUFFER struct buffer reply = { 0 };
    struct dns_question asked;
    if (dns_parse_query(data, len, &asked)) {
        /* What is passed on must ask for the name that the rules were checked against. */
        dns_write_query(&query, &asked);
        REQUIRE(dns_parse_query(query.data, query.len, &again));
        REQUIRE(text_equal(again.name, asked.name) && again.type == asked.type);
        dns_write_failure(&reply, &asked, DNS_NO_SUCH_NAME);
        REQUIRE(dns_is_reply(&reply, &asked));
        dns_readdress(&reply, data, &asked);
        return 0;
    }
    buffer_append(&reply, data, len);
    if (dns_is_reply(&reply, &question)) {
        uint32_t addresses[4];
        REQUIRE(dns_addresses(&reply, addresses, ARRAY_LEN(addresses)) <= ARRAY_LEN(addresses));
        dns_write_query(&query, &question);
        dns_readdress(&reply, query.data, &question);
        REQUIRE(dns_is_reply(&reply, &question));
    }
    return 0;
}

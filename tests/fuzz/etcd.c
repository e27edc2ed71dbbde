/* A message of etcd's, and the table of nodes that its keys make. */
#include "catalog/etcd_wire.h"
#include "cluster/table.h"
#include "fuzz.h"

#define PREFIX "/ramet/default/"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    struct error err;
    AUTO_JSON json_t *message = json_parse_object(data, len, &err);
    AUTO_ETCD_REPLY struct etcd_reply reply = { .revision = etcd_wire_revision(message) };
    etcd_wire_read_transaction(PREFIX, message, &reply);
    etcd_wire_read_range(PREFIX, message, &reply);
    etcd_wire_read_events(PREFIX, message, &reply);

    struct table *table = table_new("own");
    AUTO_JSON json_t *needs = json_pack("{ss}", "runtime", "qemu");
    for (size_t i = 0; i < reply.count; i++) {
        table_apply(table, &reply.entries[i]);
        struct member member;
        if (table_pick(table, &(struct members_wish){ "base", needs }, &member))
            REQUIRE(member.state == MEMBER_READY && table_find(table, member.id, &member));
        if (table_home(table, "name", &member))
            REQUIRE(member.role == MEMBER_NODE && member_answers(&member));
    }
    table_free(table);
    return 0;
}

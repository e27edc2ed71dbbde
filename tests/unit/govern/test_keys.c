#include <stdlib.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/file.h"
#include "govern/tokens.h"
#include "unit.h"

static struct error err;
static char folder[] = "/tmp/ramet-keys.XXXXXX";
static struct catalog *catalog;

static struct key_record new_key(const char *tenant, char secret[KEY_SECRET_SIZE])
{
    struct key_record record = { .role = ROLE_AGENT };
    TEXT_COPY(record.tenant, tenant);
    key_mint(&record, secret);
    return record;
}

static struct keys *open_keys(void)
{
    struct keys *keys = keys_open(catalog, "the operator's", &err);
    assert_non_null(keys);
    return keys;
}

static bool is_cut(int fd)
{
    return send(fd, "x", 1, MSG_NOSIGNAL) < 0;
}

static void revoking_cuts_only_the_requests_in_progress_under_that_key(void **state)
{
    struct keys *keys = open_keys();
    char secret[KEY_SECRET_SIZE];
    struct key_record key = new_key("acme", secret);
    assert_ok(keys_add(keys, &key, &err));
    int busy[2], finished[2];
    assert_return_code(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, busy), 0);
    assert_return_code(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, finished), 0);
    struct principal who;
    assert_ok(keys_authenticate(keys, secret, busy[0], &who, &err));
    assert_ok(keys_authenticate(keys, secret, finished[0], &who, &err));
    keys_untether(keys, finished[0]);

    assert_ok(keys_revoke(keys, key.id, -1, &err));
    assert_true(is_cut(busy[0]));
    assert_false(is_cut(finished[0]));
    assert_fails(keys_authenticate(keys, secret, -1, &who, &err), "revoked");
    for (int i = 0; i < 2; i++) {
        close_fd(&busy[i]);
        close_fd(&finished[i]);
    }
    keys_close(keys);
}

static void a_token_is_good_for_one_sandbox_one_key_and_one_purpose(void **state)
{
    struct keys *keys = open_keys();
    char secret[KEY_SECRET_SIZE], first[TOKEN_SIZE], another[TOKEN_SIZE], token[TOKEN_SIZE];
    struct key_record starter = new_key("acme", secret), borrower = new_key("acme", secret);
    assert_ok(keys_add(keys, &starter, &err));
    assert_ok(keys_add(keys, &borrower, &err));
    random_hex(first, sizeof(first));
    random_hex(another, sizeof(another));
    token_stamp(first, starter.id);

    const char *const ids[] = { starter.id, borrower.id, OPERATOR_KEY_ID };
    for (size_t i = 0; i < ARRAY_LEN(ids); i++) {
        char id[ID_SIZE], traffic[TOKEN_SIZE];
        assert_true(token_derive(keys, ids[i], first, token));
        token_for_traffic(token, traffic);
        assert_string_equal(token_key(token, id), ids[i]);
        assert_string_equal(token_key(traffic, id), ids[i]);
        assert_true(token_is_genuine(keys, TOKEN_ACCESS, token, first));
        assert_true(token_is_genuine(keys, TOKEN_TRAFFIC, traffic, first));
        assert_false(token_is_genuine(keys, TOKEN_ACCESS, traffic, first));
        assert_false(token_is_genuine(keys, TOKEN_ACCESS, token, another));
        token_stamp(token, ids[i == 0]);
        assert_false(token_is_genuine(keys, TOKEN_ACCESS, token, first));
    }
    const char *const junk[] = { NULL, "", "_", "operator_",
                                 "a-name-that-is-too-long-for-a-key_0" };
    for (size_t i = 0; i < ARRAY_LEN(junk); i++)
        assert_false(token_is_genuine(keys, TOKEN_ACCESS, junk[i], first));
    keys_close(keys);
}

static void a_tenant_at_its_limit_loses_a_dead_key_or_gets_no_more(void **state)
{
    char secret[KEY_SECRET_SIZE];
    struct key_record old, fresh;
    for (int i = 0; i < KEYS_LIMIT; i++) {
        old = new_key("many", secret);
        assert_ok(catalog_put_key(catalog, &old, &err));
    }
    struct keys *keys = open_keys();
    fresh = new_key("many", secret);
    assert_fails(keys_add(keys, &fresh, &err), "revoke one");
    assert_ok(keys_revoke(keys, old.id, -1, &err));
    assert_ok(keys_add(keys, &fresh, &err));
    assert_false(keys_find(keys, old.id, &fresh));
    fresh = new_key("few", secret);
    assert_ok(keys_add(keys, &fresh, &err));
    keys_close(keys);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(revoking_cuts_only_the_requests_in_progress_under_that_key),
        cmocka_unit_test(a_token_is_good_for_one_sandbox_one_key_and_one_purpose),
        cmocka_unit_test(a_tenant_at_its_limit_loses_a_dead_key_or_gets_no_more),
    };
    if (!mkdtemp(folder) || !(catalog = catalog_open(folder, &err)))
        return 1;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    catalog_close(catalog);
    remove_tree(folder, &err);
    return failures;
}

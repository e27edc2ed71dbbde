#include "unit.h"

#include <fcntl.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/memory.h"
#include "image/source.h"
#include "store/remote/credentials.h"

#define HEX "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static char folder[] = "/tmp/ramet-names.XXXXXX";

static void test_references_are_read_as_docker_reads_them(void **state)
{
    static const char *const cases[][2] = {
        { "python", "docker.io library/python latest " },
        { "python:3.12", "docker.io library/python 3.12 " },
        { "a.b:5000", "docker.io library/a.b 5000 " },
        { "team/a__b--c.d:V_1", "docker.io team/a__b--c.d V_1 " },
        { "index.docker.io/python", "docker.io library/python latest " },
        { "localhost/app", "localhost app latest " },
        { "Registry/app", "registry app latest " },
        { "host:5000/a/b/c:1", "host:5000 a/b/c 1 " },
        { "[::1]:5000/app", "[::1]:5000 app latest " },
        { "ghcr.io/a:1@sha256:" HEX, "ghcr.io a 1 sha256:" HEX },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct error err;
        struct reference got;
        assert_ok(reference_parse(cases[i][0], &got, &err));
        AUTO_FREE char *text =
            xasprintf("%s %s %s %s", got.host, got.repository, got.tag, got.digest);
        assert_string_equal(text, cases[i][1]);
    }
}

static void test_other_text_is_no_reference(void **state)
{
    static const char *const cases[][2] = {
        { "", "repository" },
        { "Python", "lower-case" },
        { "a/../b", "repository" },
        { "a//b", "repository" },
        { "a___b", "repository" },
        { "a/b/", "repository" },
        { "a b", "repository" },
        { "a/b?c", "repository" },
        { "a:", "tag" },
        { "a:-1", "tag" },
        { "a:1\r\n", "tag" },
        { "a:" HEX HEX "0", "tag" },
        { "a@sha256:12", "digest" },
        { "a@sha512:" HEX HEX, "digest" },
        { "h:99999/a", "HOST" },
        { "h.io#x/a", "HOST" },
        { "[::1/a", "HOST" },
        { "../a", "HOST" },
        { "https://ghcr.io/a", "scheme" },
        { "a/" HEX HEX HEX HEX, "255" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct error err;
        struct reference got;
        assert_fails(reference_parse(cases[i][0], &got, &err), cases[i][1]);
    }
}

static bool allows(const char *list, const char *name)
{
    struct error err;
    struct reference reference;
    assert_ok(reference_parse(name, &reference, &err));
    return registry_rules_allow(&(struct registry_rules){ .allow = list }, &reference);
}

static void test_allow_matches_whole_parts(void **state)
{
    assert_true(allows(NULL, "python"));
    assert_true(allows("ghcr.io, docker.io", "python"));
    assert_true(allows("GHCR.io/acme/", "ghcr.io/acme/app"));
    assert_true(allows("*.acme.io", "eu.acme.io/app"));
    assert_true(allows("[::1]:5000", "[::1]:5000/app"));
    assert_false(allows("ghcr.io/acme", "ghcr.io/acme2/app"));
    assert_false(allows("ghcr.io", "ghcr.io.example/app"));
    assert_false(allows("ghcr.io", "ghcr.io:444/app"));
    assert_false(allows("*.acme.io", "example.test/a.acme.io"));
    assert_false(allows("none", "python"));
}

static void save_config(const char *text)
{
    struct error err;
    AUTO_FREE char *path = xasprintf("%s/config.json", folder);
    assert_ok(file_replace(AT_FDCWD, path, text, strlen(text), false, &err));
}

/* Opening a source sends nothing. */
static void assert_leads(const struct registry_rules *rules, const char *name, const char *username,
                         const char *expected)
{
    struct error err;
    struct reference reference;
    assert_ok(reference_parse(name, &reference, &err));
    struct source *source = source_open_registry(&reference, rules, username, "given", &err);
    assert_non_null(source);
    const json_t *found = registry_description(source->registry);
    AUTO_FREE char *text =
        xasprintf("%s %s %s", json_get_text(found, "url", ""),
                  json_get_text(found, "repository", ""), json_get_text(found, "password", "-"));
    source_close(source);
    assert_string_equal(text, expected);
}

static void test_a_name_leads_to_a_server_and_its_own_login(void **state)
{
    save_config("\xef\xbb\xbf{\r\n\"auths\": {\"https://index.docker.io/v1/\": {\"auth\": "
                "\"dTpoOnViCg==\"},"
                "\"https://index.docker.io/v1/refresh-token\": {\"auth\": \"dTpubw==\"},"
                "\"m.test\": {\"username\": \"u\", \"password\": \"mirror\"}, \"h.test\": {}}}");
    struct registry_rules rules = { .insecure = "h.test:5000 plain" };
    assert_leads(&rules, "python", NULL, "https://registry-1.docker.io library/python h:ub");
    assert_leads(&rules, "h.test/a", NULL, "https://h.test a -");
    assert_leads(&rules, "h.test:5000/a", NULL, "http://h.test:5000 a -");
    rules.mirror = "https://m.test/hub/";
    assert_leads(&rules, "python", NULL, "https://m.test hub/library/python mirror");
    assert_leads(&rules, "python", "me", "https://registry-1.docker.io library/python given");
    assert_leads(&rules, "h.test/a", NULL, "https://h.test a -");
    rules.mirror = "plain";
    assert_leads(&rules, "team/a", NULL, "http://plain team/a -");
}

static void test_bad_settings_and_logins_name_their_fault(void **state)
{
    struct error err;
    assert_fails(registry_rules_check(&(struct registry_rules){ .mirror = "ftp://m" }, &err),
                 "image.mirror");
    assert_fails(registry_rules_check(&(struct registry_rules){ .mirror = "/" }, &err),
                 "image.mirror");
    assert_fails(registry_rules_check(&(struct registry_rules){ .insecure = "http://h" }, &err),
                 "scheme");
    save_config("{\n\"auths\": secret");
    assert_fails(credentials_find("h", &err) ? 0 : -1, "config.json:2");
    assert_null(strstr(err.message, "secret"));
    save_config("{\"auths\": {\"h\": {\"auth\": \"dXNlcg==\"}}}");
    assert_fails(credentials_find("h", &err) ? 0 : -1, "USER:PASSWORD");
}

static int set_up(void **state)
{
    return mkdtemp(folder) ? setenv("DOCKER_CONFIG", folder, true) : -1;
}

static int tear_down(void **state)
{
    struct error err;
    return remove_tree(folder, &err);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_references_are_read_as_docker_reads_them),
        cmocka_unit_test(test_other_text_is_no_reference),
        cmocka_unit_test(test_allow_matches_whole_parts),
        cmocka_unit_test(test_a_name_leads_to_a_server_and_its_own_login),
        cmocka_unit_test(test_bad_settings_and_logins_name_their_fault),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}

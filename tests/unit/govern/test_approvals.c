#include <stdlib.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "govern/approvals.h"
#include "unit.h"

static struct error err;
static char folder[] = "/tmp/ramet-approvals.XXXXXX";
static struct catalog *catalog;
static char last_id[ID_SIZE];

static void ignore(void *context, enum approval_news news, const struct approval_record *record)
{
}

static struct approvals *start(void)
{
    struct approvals_config config = { catalog, .expire_after = 3600 * SECOND };
    struct approvals *approvals = approvals_open(&config, &err);
    assert_non_null(approvals);
    assert_ok(approvals_start(approvals, ignore, NULL, &err));
    return approvals;
}

static void stop(struct approvals *approvals)
{
    approvals_stop(approvals);
    approvals_close(approvals);
}

static int ask(struct approvals *approvals, const char *tenant, const char *sandbox,
               enum action_kind kind, int number)
{
    AUTO_FREE char *subject = xasprintf("n%d.test", number);
    struct approval_request request = { tenant, NULL, sandbox, &(struct action){ kind, subject } };
    AUTO_APPROVAL struct approval_record record = { 0 };
    int result = approvals_request(approvals, &request, &record, &err);
    if (result == 0)
        TEXT_COPY(last_id, record.id);
    return result;
}

static void a_guests_questions_crowd_out_none_of_its_clients(void **state)
{
    struct approvals *approvals = start();
    for (int i = 0; i < APPROVALS_FOR_SANDBOX; i++)
        assert_ok(ask(approvals, "noisy", "one", ACTION_EGRESS, i));
    assert_fails(ask(approvals, "noisy", "one", ACTION_EGRESS, -1), "sandbox has 16 pending");
    assert_int_equal(approvals_held_until(approvals, "one"), 0);
    assert_ok(ask(approvals, "noisy", "one", ACTION_COMMAND, 0));
    assert_ok(ask(approvals, "noisy", "other", ACTION_EGRESS, 0));
    stop(approvals);
}

static void a_tenant_is_full_over_a_restart_and_until_a_decision(void **state)
{
    struct approvals *approvals = start();
    for (int i = 0; i < APPROVALS_FOR_TENANT; i++)
        assert_ok(ask(approvals, "busy", "", ACTION_CREATE, i));
    stop(approvals);

    approvals = start();
    assert_fails(ask(approvals, "busy", "box", ACTION_COMMAND, 0), "tenant has 1000 pending");
    assert_int_equal(err.kind, ERROR_EXHAUSTED);
    assert_ok(ask(approvals, "quiet", "", ACTION_CREATE, 0));
    assert_ok(ask(approvals, "busy", "", ACTION_CREATE, 0)); /* it joins one */
    struct decision denial = { false, "", "" };
    assert_ok(approvals_decide(approvals, &principal_operator, last_id, &denial, &err));
    assert_ok(ask(approvals, "busy", "box", ACTION_COMMAND, 0));
    stop(approvals);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_guests_questions_crowd_out_none_of_its_clients),
        cmocka_unit_test(a_tenant_is_full_over_a_restart_and_until_a_decision),
    };
    if (!mkdtemp(folder) || !(catalog = catalog_open(folder, &err)))
        return 1;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    catalog_close(catalog);
    remove_tree(folder, &err);
    return failures;
}

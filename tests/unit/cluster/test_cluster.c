#include <stdio.h>

#include "base/clock.h"
#include "cluster/placement.h"
#include "cluster/table.h"
#include "unit.h"

#define NODE_A "aaaaaaaaaaaaaaaaaaaa"
#define NODE_B "bbbbbbbbbbbbbbbbbbbb"
#define NODE_C "cccccccccccccccccccc"

static const struct load empty = { .memory_limit = 64 * GiB, .cpus = 16 };

static struct placement *placement_of(struct load a, struct load b)
{
    struct placement *placement = placement_new(1);
    placement_report(placement, "a", &a);
    placement_report(placement, "b", &b);
    return placement;
}

static int picks_of_a(struct placement *placement, int count, uint64_t template, int64_t now)
{
    int picks = 0;
    while (count-- > 0)
        picks += *placement_pick(placement, &(struct placement_wish){ template }, now) == 'a';
    return picks;
}

static void the_emptier_node_is_picked_until_own_picks_have_filled_it(void **state)
{
    struct load half = empty;
    half.memory_used = 32 * GiB;
    half.sandboxes = half.running = 100;
    struct placement *placement = placement_of(empty, half);
    assert_int_equal(picks_of_a(placement, 80, 0, 0), 80);
    assert_in_range(picks_of_a(placement, 220, 0, 0), 110, 125);

    /* A report replaces the picks, and so does a long silence. */
    placement_report(placement, "a", &empty);
    assert_int_equal(picks_of_a(placement, 150, 0, 0), 150);
    assert_in_range(picks_of_a(placement, 150, 0, 10 * SECOND), 110, 125);
    placement_free(placement);
}

static void load_and_size_count_as_memory_does(void **state)
{
    struct load busy = empty, large = empty;
    busy.runnable = 64;
    large.memory_limit *= 4;
    large.cpus *= 4;
    struct placement *placement = placement_of(empty, busy);
    assert_int_equal(picks_of_a(placement, 50, 0, 0), 50);
    placement_free(placement);
    placement = placement_of(large, empty);
    assert_in_range(picks_of_a(placement, 500, 0, 0), 398, 402);
    placement_free(placement);
}

static void a_node_with_the_template_is_preferred_but_not_filled(void **state)
{
    struct load warm = empty;
    warmth_add(&warm.warmth, warmth_key("tests:default"));
    struct placement *placement = placement_of(warm, empty);
    assert_int_equal(picks_of_a(placement, 4, warmth_key("tests"), 0), 4);
    assert_in_range(picks_of_a(placement, 96, warmth_key("tests"), 0), 44, 50);
    placement_free(placement);
}

static void a_node_that_refused_is_the_last_resort_for_a_while(void **state)
{
    struct placement *placement = placement_of(empty, empty);
    placement_refused(placement, "a", 0);
    assert_int_equal(picks_of_a(placement, 10, 0, SECOND), 0);
    assert_int_equal(picks_of_a(placement, 5, 0, 2 * SECOND), 5);
    placement_refused(placement, "a", 2 * SECOND);
    placement_withdraw(placement, "b");
    assert_int_equal(picks_of_a(placement, 1, 0, 2 * SECOND), 1);
    placement_withdraw(placement, "a");
    assert_null(placement_pick(placement, &(struct placement_wish){ 0 }, 0));
    placement_free(placement);
}

static void a_node_remembers_its_last_templates(void **state)
{
    struct recent_starts starts = { 0 };
    uint64_t keys[1000];
    for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
        char name[16];
        snprintf(name, sizeof(name), "%zu", i);
        recent_starts_add(&starts, keys[i] = warmth_key(name));
    }
    AUTO_JSON json_t *report =
        load_export(&(struct load){ .warmth = recent_starts_warmth(&starts) });
    struct load heard = load_import(report);
    size_t old = 0, recent = 0;
    for (size_t i = 0; i < 64; i++) {
        old += warmth_has(&heard.warmth, keys[i]);
        recent += warmth_has(&heard.warmth, keys[ARRAY_LEN(keys) - 1 - i]);
    }
    assert_int_equal(recent, 64);
    assert_in_range(old, 0, 6);
}

static void set(struct table *table, const char *id, const char *name, const char *value)
{
    char key[MEMBER_KEY_SIZE];
    AUTO_JSON json_t *parsed = value ? json_loads(value, 0, NULL) : NULL;
    table_apply(table, &(struct etcd_entry){ table_key(id, name, key), parsed, .created = 7 });
}

static void join(struct table *table, const char *id, const char *about)
{
    set(table, id, ABOUT_KEY, about);
    set(table, id, ALIVE_KEY, "{\"state\": \"ready\"}");
}

static const char *pick(struct table *table, struct members_wish wish)
{
    static struct member member;
    return table_pick(table, &wish, &member) ? member.id : "none";
}

static void only_a_ready_node_that_can_run_it_is_picked(void **state)
{
    struct table *table = table_new(NODE_A);
    join(table, NODE_A, "{\"role\": \"gateway\"}");
    join(table, NODE_B,
         "{\"role\": \"node\", \"needs\": [{\"runtime\": \"qemu\", \"cpu\": \"v2\"}]}");
    join(table, NODE_C,
         "{\"role\": \"node\", \"needs\": [{\"runtime\": \"qemu\", \"cpu\": \"v3\"}]}");
    AUTO_JSON json_t *needs = json_pack("{ss ss}", "runtime", "qemu", "cpu", "v3");
    struct strings tried = { (char *[]){ NODE_C }, 1 };
    for (int i = 0; i < 5; i++) {
        assert_string_equal(pick(table, (struct members_wish){ .needs = needs }), NODE_C);
        assert_string_equal(pick(table, (struct members_wish){ .tried = &tried }), NODE_B);
    }
    set(table, NODE_B, DRAINING_KEY, "{\"draining\": true}");
    set(table, NODE_C, ALIVE_KEY, NULL);
    assert_string_equal(pick(table, (struct members_wish){ 0 }), "none");
    set(table, NODE_B, DRAINING_KEY, "{\"draining\": false}");
    assert_string_equal(pick(table, (struct members_wish){ 0 }), NODE_B);
    table_free(table);
}

static void note(void *heard, const struct member *member)
{
    buffer_printf(heard, "%c:%s ", *member->id, member_state_name(member->state));
}

static void observers_hear_of_states_and_not_of_loads(void **state)
{
    AUTO_BUFFER struct buffer heard = { 0 };
    struct table *table = table_new(NODE_A);
    table_observe(table, note, &heard);
    join(table, NODE_B, "{\"role\": \"node\"}");
    table_unveil(table);
    set(table, NODE_B, ALIVE_KEY, "{\"state\": \"ready\", \"load\": {\"running\": 3}}");
    set(table, NODE_B, DRAINING_KEY, "{\"draining\": true}");
    set(table, NODE_B, ALIVE_KEY, NULL);
    join(table, NODE_B, "{\"role\": \"node\"}");
    assert_string_equal(buffer_text(&heard), "b:ready b:draining b:lost b:draining ");
    table_free(table);
}

static void a_node_that_goes_takes_only_its_own_names_along(void **state)
{
    struct table *table = table_new(NODE_A);
    join(table, NODE_A, "{\"role\": \"node\"}");
    join(table, NODE_B, "{\"role\": \"node\"}");
    int moved = 0;
    for (char name[] = "0"; *name < 'z'; ++*name) {
        struct member before, after;
        join(table, NODE_C, "{\"role\": \"node\"}");
        assert_true(table_home(table, name, &before));
        set(table, NODE_C, ALIVE_KEY, NULL);
        assert_true(table_home(table, name, &after));
        assert_true(text_equal(before.id, after.id) != text_equal(before.id, NODE_C));
        moved += text_equal(before.id, NODE_C);
    }
    assert_in_range(moved, 12, 38);
    table_free(table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_emptier_node_is_picked_until_own_picks_have_filled_it),
        cmocka_unit_test(load_and_size_count_as_memory_does),
        cmocka_unit_test(a_node_with_the_template_is_preferred_but_not_filled),
        cmocka_unit_test(a_node_that_refused_is_the_last_resort_for_a_while),
        cmocka_unit_test(a_node_remembers_its_last_templates),
        cmocka_unit_test(only_a_ready_node_that_can_run_it_is_picked),
        cmocka_unit_test(observers_hear_of_states_and_not_of_loads),
        cmocka_unit_test(a_node_that_goes_takes_only_its_own_names_along),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

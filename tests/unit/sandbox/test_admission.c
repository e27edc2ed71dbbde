#include <stdatomic.h>

#include "base/clock.h"
#include "sandbox/admission.h"
#include "unit.h"

#define SIZE 100
#define LONG (600 * SECOND)

struct applicant {
    struct admission *admission;
    struct ticket ticket;
    pthread_t thread;
    atomic_bool admitted;
    atomic_bool doomed;
};

static int set_up(void **state)
{
    *state = admission_new();
    return 0;
}

static int tear_down(void **state)
{
    admission_free(*state);
    return 0;
}

static struct shortage offer(struct admission *admission, int64_t room, unsigned starts)
{
    return admission_update(admission, &(struct capacity){ .room = room, .starts = starts });
}

static void apply(void *pointer)
{
    struct applicant *applicant = pointer;
    struct error err;
    applicant->admitted = admission_enter(applicant->admission, &applicant->ticket, &err) == 0;
}

/* Returns once it waits, which is news. */
static void queue(struct applicant *applicant, struct admission *admission, enum rank rank)
{
    struct error err;
    *applicant = (struct applicant){ admission, { rank, SIZE } };
    if (rank == RANK_CREATE)
        applicant->ticket.deadline = deadline_in(LONG);
    else
        applicant->ticket.doomed = &applicant->doomed;
    assert_ok(thread_start(&applicant->thread, "applicant", apply, applicant, &err));
    assert_true(admission_await_news(admission, deadline_in(LONG)));
}

static void wakes_go_first_and_each_rank_in_its_order(void **state)
{
    static const enum rank ranks[] = { RANK_CREATE, RANK_RETURN, RANK_CREATE, RANK_WAKE,
                                       RANK_WAKE };
    static const size_t order[] = { 3, 4, 1, 0, 2 };
    struct applicant applicants[ARRAY_LEN(ranks)];
    for (size_t i = 0; i < ARRAY_LEN(ranks); i++)
        queue(&applicants[i], *state, ranks[i]);
    struct shortage shortage = offer(*state, 0, 10);
    assert_int_equal(shortage.firm, 3 * SIZE);
    assert_int_equal(shortage.total, 5 * SIZE);

    for (size_t turn = 0; turn < ARRAY_LEN(order); turn++) {
        shortage = offer(*state, (int64_t)(turn + 1) * SIZE, 10);
        assert_int_equal(shortage.total, (ARRAY_LEN(order) - turn - 1) * SIZE);
        pthread_join(applicants[order[turn]].thread, NULL);
        assert_true(applicants[order[turn]].admitted);
    }
    for (size_t i = 0; i < ARRAY_LEN(ranks); i++)
        admission_leave(&applicants[i].ticket);
}

static void only_a_create_is_refused_and_it_is_told_why(void **state)
{
    struct error err;
    admission_update(*state, &(struct capacity){ .starts = 1, .vacant = true });
    assert_fails(admission_enter(*state, &(struct ticket){ RANK_CREATE, SIZE }, &err),
                 "node.memory");
    assert_int_equal(err.kind, ERROR_EXHAUSTED);
    struct ticket wake = { RANK_WAKE, SIZE };
    assert_ok(admission_enter(*state, &wake, &err));
    admission_leave(&wake);

    admission_update(*state, &(struct capacity){ .room = MiB, .starts = 1, .overloaded = true });
    assert_fails(admission_enter(*state, &(struct ticket){ RANK_CREATE, SIZE }, &err), "node.load");
    wake = (struct ticket){ RANK_WAKE, SIZE };
    assert_ok(admission_enter(*state, &wake, &err));
    admission_leave(&wake);
}

static void stopping_ends_every_wait(void **state)
{
    struct applicant applicant;
    queue(&applicant, *state, RANK_WAKE);
    admission_stop(*state);
    pthread_join(applicant.thread, NULL);
    assert_false(applicant.admitted);
    assert_false(admission_await_news(*state, NEVER));
}

static void a_sandbox_that_is_killed_leaves_the_queue(void **state)
{
    struct applicant killed, behind;
    queue(&killed, *state, RANK_WAKE);
    queue(&behind, *state, RANK_CREATE);
    killed.doomed = true;
    pthread_join(killed.thread, NULL);
    assert_false(killed.admitted);

    assert_int_equal(offer(*state, SIZE, 1).total, 0);
    pthread_join(behind.thread, NULL);
    assert_true(behind.admitted);
    admission_leave(&behind.ticket);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(wakes_go_first_and_each_rank_in_its_order),
        TEST(only_a_create_is_refused_and_it_is_told_why),
        TEST(stopping_ends_every_wait),
        TEST(a_sandbox_that_is_killed_leaves_the_queue),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

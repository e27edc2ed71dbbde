/* Blocked jobs hold up no other, and load alone makes no threads. */
#include "unit.h"

#include <semaphore.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/clock.h"
#include "store/crew.h"

#define SEATS 2
#define JOBS 40
#define PATIENCE (60 * SECOND)

struct task {
    struct job job;
    enum {
        SHORT,
        SLEEPS,
        SPINS
    } kind;
};

static struct task tasks[JOBS + 1];
static sem_t release;
static atomic_bool released;
static atomic_int started, finished;

static void work(struct job *job, void *scratch)
{
    struct task *task = CONTAINER_OF(job, struct task, job);
    started++;
    if (task->kind == SLEEPS)
        sem_wait(&release);
    while (task->kind == SPINS && !released)
        continue;
    finished++;
}

static struct crew *crew_with_jobs(int kind)
{
    started = finished = released = 0;
    struct crew *crew = crew_new(SEATS, work, 1);
    for (size_t i = 0; i <= JOBS; i++) {
        tasks[i].kind = i < JOBS ? kind : SHORT;
        crew_add(crew, &tasks[i].job);
    }
    return crew;
}

static void tend_until(struct crew *crew, const atomic_int *count, int wanted)
{
    for (int64_t deadline = deadline_in(PATIENCE); *count < wanted; clock_sleep(MILLISECOND)) {
        assert_true(clock_now() < deadline);
        crew_tend(crew);
    }
}

static void finish(struct crew *crew)
{
    struct error err;
    tend_until(crew, &finished, JOBS + 1);
    assert_true(crew_tend(crew) == NEVER);
    assert_ok(crew_end(crew, deadline_in(PATIENCE), &err));
}

static void a_job_passes_those_that_are_blocked(void **state)
{
    struct error err;
    sem_init(&release, 0, 0);
    struct crew *crew = crew_with_jobs(SLEEPS);
    tend_until(crew, &finished, 1);
    tend_until(crew, &started, JOBS + 1);
    assert_int_equal(finished, 1);
    assert_fails(crew_end(crew, clock_now(), &err), "unfinished");
    for (size_t i = 0; i < JOBS; i++)
        sem_post(&release);
    finish(crew);
}

static void busy_jobs_wait_their_turn(void **state)
{
    struct crew *crew = crew_with_jobs(SPINS);
    tend_until(crew, &started, SEATS);
    for (int look = 0; look < 20; look++) {
        clock_sleep(2 * MILLISECOND);
        assert_true(crew_tend(crew) != NEVER);
    }
    assert_int_equal(started, SEATS);
    released = true;
    finish(crew);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_job_passes_those_that_are_blocked),
        cmocka_unit_test(busy_jobs_wait_their_turn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

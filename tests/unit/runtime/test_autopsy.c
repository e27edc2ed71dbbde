/* A VMM's logs, and what is concluded from them. */
#include "unit.h"

#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/thread.h"
#include "runtime/autopsy.h"

#define LINE_SIZE 8
#define LINE_COUNT 100000

#define PANIC "[ 1.0] Kernel panic - not syncing: "
#define PANIC_END "[ 1.1] ---[ end Kernel panic - not syncing: "

static void count_aloud(void *tail)
{
    for (int i = 0; i < LINE_COUNT; i++)
        dprintf(((struct tail *)tail)->fd, "%07d\n", i);
}

/* Gives the last number, or -1. */
static long assert_counts_up(struct tail *tail)
{
    AUTO_BUFFER struct buffer text = { 0 };
    tail_read(tail, TAIL_SIZE, &text);
    long last = -1;
    for (size_t at = 0; at < text.len; at += LINE_SIZE) {
        long number = strtol(buffer_text(&text) + at, NULL, 10);
        assert_true(last < 0 || number == last + 1);
        last = number;
    }
    return last;
}

static void a_tail_loses_nothing_to_being_trimmed_while_it_is_written(void **state)
{
    struct error err;
    struct tail tail = { 0 };
    pthread_t writer;
    assert_ok(tail_open(&tail, &err));
    assert_ok(thread_start(&writer, "writer", count_aloud, &tail, &err));
    do
        tail_trim(&tail);
    while (assert_counts_up(&tail) < LINE_COUNT - 1);
    pthread_join(writer, NULL);
    tail_trim(&tail);
    assert_in_range(lseek(tail.fd, 0, SEEK_CUR), TAIL_SIZE, 4 * TAIL_SIZE);
    close_fd(&tail.fd);
}

static void a_tail_that_nobody_trims_stops_growing(void **state)
{
    static const char block[64 * KiB];
    struct error err;
    struct tail tail = { 0 };
    assert_ok(tail_open(&tail, &err));
    for (size_t total = 0; write(tail.fd, block, sizeof(block)) > 0; total += sizeof(block))
        assert_true(total < 4 * MiB);
    tail_trim(&tail);
    assert_int_equal(write(tail.fd, "more", 4), 4);
    close_fd(&tail.fd);
}

static void the_console_chooses_only_among_the_guests_own_ends(void **state)
{
    static const struct {
        const char *console;
        const char *messages;
        enum vmm_fate fate;
        enum end_reason reason;
    } cases[] = {
        { "", "", FATE_DISMISSED, END_GUEST_EXIT },
        { PANIC "Fatal exception\r\nCall Trace:\r\n", "", FATE_DISMISSED, END_GUEST_PANIC },
        { PANIC "System is deadlocked on memory\r\n", "", FATE_DISMISSED, END_OUT_OF_MEMORY },
        { PANIC "a joke\r\nreboot: Restarting system\r\n", "", FATE_DISMISSED, END_GUEST_EXIT },
        { "reboot: Power off not available: System halted instead\r\n", "", FATE_ANSWERS,
          END_GUEST_EXIT },
        { PANIC_END "Fatal exception ]---\r\n", "", FATE_ANSWERS, END_GUEST_PANIC },
        { PANIC_END "Out of memory: x ]---\r\n", "", FATE_ANSWERS, END_OUT_OF_MEMORY },
        { "reboot: System halted\r\nor not\r\n", "", FATE_ANSWERS, END_NONE },
        { "KVM internal error\n", "", FATE_ANSWERS, END_NONE },
        { "", "KVM internal error. Suberror: 1\n", FATE_ANSWERS, END_GUEST_PANIC },
        { "", "assertion failed\n", FATE_CRASHED, END_GUEST_PANIC },
        { "reboot: System halted\r\n", "", FATE_STUCK, END_HOST_FAULT },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct error err;
        struct vmm vmm = vmm_new(NULL);
        assert_ok(tail_open(&vmm.console, &err));
        assert_ok(tail_open(&vmm.messages, &err));
        dprintf(vmm.console.fd, "%s", cases[i].console);
        dprintf(vmm.messages.fd, "%s", cases[i].messages);
        AUTO_BUFFER struct buffer detail = { 0 };
        if (autopsy_conclude(&vmm, cases[i].fate, &detail) != cases[i].reason)
            fail_msg("case %zu: %s", i, buffer_text(&detail));
        if (cases[i].fate == FATE_ANSWERS)
            assert_int_equal(autopsy_looks_halted(&vmm), cases[i].reason != END_NONE);
        vmm_detach(&vmm);
    }
}

static enum vmm_fate fate_of(int code, int status)
{
    siginfo_t end = { .si_code = code };
    end.si_status = status;
    return autopsy_read_end(&end);
}

static void a_vmm_that_crashes_is_told_from_one_that_is_killed(void **state)
{
    assert_int_equal(fate_of(CLD_EXITED, 0), FATE_DISMISSED);
    assert_int_equal(fate_of(CLD_EXITED, 1), FATE_CRASHED);
    assert_int_equal(fate_of(CLD_KILLED, SIGSEGV), FATE_CRASHED);
    assert_int_equal(fate_of(CLD_KILLED, SIGKILL), FATE_KILLED);
    assert_int_equal(fate_of(CLD_KILLED, SIGBUS), FATE_KILLED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tail_loses_nothing_to_being_trimmed_while_it_is_written),
        cmocka_unit_test(a_tail_that_nobody_trims_stops_growing),
        cmocka_unit_test(the_console_chooses_only_among_the_guests_own_ends),
        cmocka_unit_test(a_vmm_that_crashes_is_told_from_one_that_is_killed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

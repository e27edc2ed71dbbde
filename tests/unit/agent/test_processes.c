#include "host.h"

#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"

static uint64_t pid_of(struct channel_stream *spawn)
{
    return message_number(expect(spawn, REPLY_STARTED), FIELD_PID, 0);
}

static void outputs_and_the_exit_code_arrive(void **state)
{
    const struct outcome *outcome =
        await_exit(ask(SPAWN, SHELL("cat; echo out >/dev/stdout; echo err >&2; exit 3")));
    assert_string_equal(buffer_text(&outcome->output[OUTPUT_STDOUT]), "out\n");
    assert_string_equal(buffer_text(&outcome->output[OUTPUT_STDERR]), "err\n");
    assert_int_equal(outcome->exit_code, 3);
}

static void later_variables_win(void **state)
{
    const char *listing = output_of(
        ask(SPAWN, TEXT(COMMAND, "env"), TEXT(VARIABLE, "A=request"), TEXT(VARIABLE, "AB=other"),
            TEXT(SANDBOX_VARIABLE, "A=sandbox"), TEXT(SANDBOX_VARIABLE, "HOME=/sandbox")));
    assert_non_null(strstr(listing, "A=request\n"));
    assert_non_null(strstr(listing, "AB=other\n"));
    assert_null(strstr(listing, "A=sandbox"));
    assert_non_null(strstr(listing, "HOME=/sandbox\n"));
    assert_null(strstr(strstr(listing, "HOME=") + 1, "HOME="));
    assert_null(strstr(listing, "RAMET_AGENT"));
}

static void commands_are_searched_in_their_own_path(void **state)
{
    shell("mkdir a b; touch a/tool; printf '#!/bin/sh\\necho found' >b/tool; chmod +x b/tool");
    assert_string_equal(output_of(ask(SPAWN, TEXT(COMMAND, "tool"), TEXT(VARIABLE, "PATH=x::a:b"))),
                        "found\n");
    expect_error(ask(SPAWN, TEXT(COMMAND, "tool"), TEXT(VARIABLE, "PATH=a")), ERROR_INVALID,
                 "start 'tool': Permission denied");
    expect_error(ask(SPAWN, TEXT(COMMAND, "tool")), ERROR_INVALID, "No such file");
}

static void bad_requests_start_nothing(void **state)
{
    expect_error(ask(SPAWN, NO_FIELDS), ERROR_INVALID, "empty");
    expect_error(ask(SPAWN, SHELL("true"), AT("missing")), ERROR_INVALID, "cwd");
    expect_error(ask(SPAWN, SHELL("true"), TEXT(USER, "no-such-user")), ERROR_UNAUTHENTICATED,
                 "invalid username: 'no-such-user'");
    expect_error(host_ask(999, true, &NO_FIELDS), ERROR_UNSUPPORTED, "999");
    expect_error(ask(NETWORK, NO_FIELDS), ERROR_UNSUPPORTED, "network");

    AUTO_FREE char *longer_than_a_window = xasprintf("%*s", 1000000, "");
    expect_error(ask(SPAWN, SHELL(longer_than_a_window)), ERROR_TOO_LARGE, "too long");
    expect(ask(PROCESSES, NO_FIELDS), REPLY_DONE);
}

static void a_process_inherits_nothing_of_the_agent(void **state)
{
    assert_string_equal(shell("exec ls /proc/self/fd"), "0\n1\n2\n3\n");
    assert_string_equal(output_of(ask(SPAWN, TEXT(COMMAND, "grep"), TEXT(ARGUMENT, "SigBlk"),
                                      TEXT(ARGUMENT, "/proc/self/status"))),
                        "SigBlk:\t0000000000000000\n");
    assert_int_equal(await_exit(ask(SPAWN, SHELL("kill -PIPE $$")))->signal, SIGPIPE);
}

static void a_process_runs_as_the_user_asked_for(void **state)
{
    if (getuid() != 0)
        skip();
    assert_string_equal(
        output_of(ask(SPAWN, SHELL("echo $(id -u) $(id -G) $USER $PWD >/dev/stdout"),
                      TEXT(USER, "54321:54322"), TEXT(WORKDIR, ""))),
        "54321 54322 /\n");
    assert_string_equal(output_of(ask(SPAWN, SHELL("echo $(id -un) $LOGNAME"), TEXT(USER, "nobody"),
                                      TEXT(WORKDIR, ""))),
                        "nobody nobody\n");
}

static void unread_output_waits_and_stalls_nothing(void **state)
{
    struct channel_stream *writer = ask(SPAWN, SHELL("seq 500000; touch finished"));
    assert_string_equal(shell("sleep 0.2; ls"), "");
    host_reconnect();

    AUTO_BUFFER struct buffer expected = { 0 };
    for (int i = 1; i <= 500000; i++)
        buffer_printf(&expected, "%d\n", i);
    assert_true(text_equal(output_of(writer), buffer_text(&expected)));
}

static void a_process_outlives_its_stream(void **state)
{
    shell("mkfifo result");
    struct channel_stream *writer = ask(SPAWN, SHELL("seq 500000 && echo finished >result"));
    pid_of(writer);
    channel_close(writer);
    assert_string_equal(shell("cat result"), "finished\n");
}

static void the_exit_waits_for_a_child_that_holds_the_output(void **state)
{
    assert_string_equal(shell("(sleep 0.1; echo late) & echo early"), "early\nlate\n");
}

static void a_signal_cuts_that_wait(void **state)
{
    struct channel_stream *spawn =
        ask(SPAWN, SHELL("exec 3<&0; (echo ready; cat <&3) & wait"), NUMBER(STDIN, 1));
    uint64_t pid = pid_of(spawn);
    expect(spawn, REPLY_OUTPUT);
    expect(ask(SIGNAL, NUMBER(PID, pid), NUMBER(SIGNAL, SIGTERM)), REPLY_DONE);
    assert_int_equal(await_exit(spawn)->signal, SIGTERM);
    expect_error(ask(SIGNAL, NUMBER(PID, pid), NUMBER(SIGNAL, SIGKILL)), ERROR_NOT_FOUND, "pid");
}

static void the_end_of_a_lifetime_kills(void **state)
{
    struct channel_stream *spawn =
        ask(SPAWN, TEXT(COMMAND, "cat"), NUMBER(STDIN, 1), NUMBER(LIFETIME, 50 * MILLISECOND));
    assert_int_equal(await_exit(spawn)->signal, SIGKILL);
}

static void processes_are_listed_as_given(void **state)
{
    struct channel_stream *spawn = ask(SPAWN, SHELL("cat"), NUMBER(STDIN, 1), TEXT(TAG, "mine"),
                                       TEXT(VARIABLE, "A=1"), TEXT(SANDBOX_VARIABLE, "B=2"));
    uint64_t pid = pid_of(spawn);
    struct channel_stream *list = ask(PROCESSES, NO_FIELDS);
    const struct message *process = expect(list, REPLY_PROCESS);
    assert_int_equal(message_number(process, FIELD_PID, 0), pid);
    assert_int_equal(message_number(process, FIELD_STREAM, 0), channel_stream_id(spawn));
    assert_string_equal(message_text(process, FIELD_TAG, ""), "mine");
    assert_string_equal(message_text(process, FIELD_COMMAND, ""), "sh");
    assert_string_equal(message_text(process, FIELD_ARGUMENT, ""), "-c");
    assert_string_equal(message_text(process, FIELD_VARIABLE, ""), "A=1");
    assert_null(message_text(process, FIELD_SANDBOX_VARIABLE, NULL));
    expect(list, REPLY_DONE);
}

static void input_waits_for_the_process_and_stalls_nothing(void **state)
{
    shell("mkfifo go");
    struct channel_stream *spawn =
        ask(SPAWN, SHELL("cat go; wc -c"), NUMBER(STDIN, 1), TEXT(TAG, "t"));
    pid_of(spawn);
    AUTO_FREE char *more_than_a_pipe = xasprintf("%*s", 100000, "");
    struct channel_stream *input = send_text(begin(INPUT, TEXT(TAG, "t")), more_than_a_pipe);
    shell(": >go");
    expect(input, REPLY_DONE);

    expect_error(ask(INPUT, TEXT(TAG, "t"), NUMBER(PTY, 1)), ERROR_INTERNAL, "no terminal");
    expect(ask(CLOSE_STDIN, TEXT(TAG, "t")), REPLY_DONE);
    assert_string_equal(output_of(spawn), "100000\n");
}

static void blocked_input_fails_when_stdin_closes(void **state)
{
    uint64_t pid = pid_of(ask(SPAWN, SHELL("exec sleep 60"), NUMBER(STDIN, 1)));
    AUTO_FREE char *more_than_a_pipe = xasprintf("%*s", 100000, "");
    struct channel_stream *input = send_text(begin(INPUT, NUMBER(PID, pid)), more_than_a_pipe);
    for (int i = 0; i < 2; i++)
        expect(ask(CLOSE_STDIN, NUMBER(PID, pid)), REPLY_DONE);
    expect_error(input, ERROR_INTERNAL, "closed");
    expect_error(ask(INPUT, NUMBER(PID, pid)), ERROR_INTERNAL, "closed");
}

static void a_terminal_takes_input_and_a_new_size(void **state)
{
    struct channel_stream *spawn = ask(SPAWN, SHELL("stty size </dev/tty; read a; stty size"),
                                       NUMBER(PTY, 1), NUMBER(COLUMNS, 100), NUMBER(ROWS, 30));
    uint64_t pid = pid_of(spawn);
    size_t len;
    assert_memory_equal(message_bytes(expect(spawn, REPLY_OUTPUT), FIELD_DATA, &len), "30 100", 6);
    expect(ask(RESIZE, NUMBER(PID, pid), NUMBER(COLUMNS, 50), NUMBER(ROWS, 10)), REPLY_DONE);
    expect_error(ask(CLOSE_STDIN, NUMBER(PID, pid)), ERROR_INTERNAL, "terminal");
    expect(send_text(begin(INPUT, NUMBER(PID, pid), NUMBER(PTY, 1)), "typed\n"), REPLY_DONE);

    const struct outcome *outcome = await_exit(spawn);
    assert_non_null(strstr(buffer_text(&outcome->output[OUTPUT_PTY]), "typed\r\n10 50\r\n"));
    assert_int_equal(outcome->exit_code, 0);
}

static void orphans_are_reaped(void **state)
{
    assert_string_equal(shell("orphan=$(sh -c 'sleep 0.05 >/dev/null & echo $!');"
                              "while [ -e /proc/$orphan ]; do sleep 0.01; done; echo gone"),
                        "gone\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        agent_test(outputs_and_the_exit_code_arrive),
        agent_test(later_variables_win),
        agent_test(commands_are_searched_in_their_own_path),
        agent_test(bad_requests_start_nothing),
        agent_test(a_process_inherits_nothing_of_the_agent),
        agent_test(a_process_runs_as_the_user_asked_for),
        agent_test(unread_output_waits_and_stalls_nothing),
        agent_test(a_process_outlives_its_stream),
        agent_test(the_exit_waits_for_a_child_that_holds_the_output),
        agent_test(a_signal_cuts_that_wait),
        agent_test(the_end_of_a_lifetime_kills),
        agent_test(processes_are_listed_as_given),
        agent_test(input_waits_for_the_process_and_stalls_nothing),
        agent_test(blocked_input_fails_when_stdin_closes),
        agent_test(a_terminal_takes_input_and_a_new_size),
        agent_test(orphans_are_reaped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

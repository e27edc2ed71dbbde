/*
 * Named places between the steps of an operation, at which a test can hold a thread and kill a
 * process. They are compiled in only with meson's option `failpoints`.
 *
 * A thread that reaches one connects to the socket named by RAMET_FAILPOINTS, if there is one,
 * sends the point's name and its own, and waits until the test hangs up. So put none under a lock
 * that other work needs. A name is a literal like "pause.recorded": what has just been done.
 * tests/e2e/test_crashes.py finds the names in the binary, and fails if it never reaches one.
 */
#pragma once

#ifdef RAMET_FAILPOINTS
#define FAILPOINT(name) failpoint_reach("failpoint " name)
#else
#define FAILPOINT(name) ((void)0)
#endif

/* Keeps errno. */
void failpoint_reach(const char *label);

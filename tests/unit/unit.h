/* What every unit test includes: cmocka, and assertions for Ramet's error convention. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/error.h"

/* Both expect a `struct error err` in scope, which `call` fills. */
#define assert_ok(call)                             \
    do {                                            \
        if ((call) < 0)                             \
            fail_msg("%s: %s", #call, err.message); \
    } while (0)

#define assert_fails(call, text)                                  \
    do {                                                          \
        assert_true((call) < 0);                                  \
        if (!strstr(err.message, text))                           \
            fail_msg("\"%s\" lacks \"%s\"", err.message, (text)); \
    } while (0)

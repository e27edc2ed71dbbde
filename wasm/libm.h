/* The functions whose last bit is the C library's choice. The module takes them from glibc. */
#pragma once

/* clang-format off */
#define LIBM_UNARY(X) \
    X(acos) X(acosh) X(asin) X(asinh) X(atan) X(atanh) X(cbrt) X(cos) X(cosh) X(erf) X(erfc) \
    X(exp) X(exp2) X(expm1) X(log) X(log10) X(log1p) X(log2) X(sin) X(sinh) X(tan) X(tanh)
#define LIBM_BINARY(X) X(atan2) X(hypot) X(pow)
/* clang-format on */

/* The errno of the last of them, whose numbers are not the same on both sides. */
enum libm_fault {
    LIBM_NO_FAULT,
    LIBM_DOMAIN,
    LIBM_RANGE
};

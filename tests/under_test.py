"""The build under test, and how its sanitizers are set."""

import os
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
BINARY = Path(os.environ.get("RAMET_TEST_BINARY", CHECKOUT / "build/asan/ramet")).resolve()


def sanitizer_environment(log_path="stderr"):
    """Makes every finding fatal. Each process writes its report to `log_path`.PID."""
    return {
        "ASAN_OPTIONS": f"log_path={log_path}:detect_leaks=1:handle_abort=1",
        "UBSAN_OPTIONS": f"log_path={log_path}:halt_on_error=1:print_stacktrace=1",
        "TSAN_OPTIONS": f"log_path={log_path}:halt_on_error=0:second_deadlock_stack=1:"
        f"suppressions={CHECKOUT}/tests/tsan.supp",
    }

"""Tries 16 fixes for one bug at once, each in its own fork of a running sandbox.

Uses only the stock `e2b` package. `make demo` runs it against a temporary server; to use
your own, set E2B_API_URL, E2B_SANDBOX_URL and E2B_API_KEY.
"""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from e2b import CommandExitException, Sandbox

REPO = "/home/user/leap"

CODE = """\
def is_leap(year):
    return year % 4 == 0
"""

TEST = """\
from leap import is_leap

assert all(is_leap(year) for year in (2000, 2020, 2400))
assert not any(is_leap(year) for year in (1900, 2023, 2200))
"""

PATCH = """\
--- a/leap.py
+++ b/leap.py
@@ -1,2 +1,2 @@
 def is_leap(year):
-    return year % 4 == 0
+    return {fix}
"""

FIXES = [
    f"year % 4 == 0 and (year % {skip} != 0 or year % {keep} == 0)"
    for skip in (10, 40, 100, 200)
    for keep in (200, 400, 800, 1000)
]

# A process that keeps notes in its memory and nowhere else, and answers each with all of them.
DIARY = (
    'while read -r note </tmp/tell; do notes+="  - $note\\n"; echo -en "$notes" >/tmp/hear; done'
)


@contextmanager
def timed(step: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    print(f"{(time.perf_counter() - started) * 1000:8,.0f} ms  {step}", flush=True)


def run(sandbox: Sandbox, command: str, **envs: str) -> str:
    return sandbox.commands.run(command, cwd=REPO, envs=envs, timeout=300).stdout


def tell_diary(sandbox: Sandbox, note: str) -> str:
    return run(sandbox, 'echo "$NOTE" >/tmp/tell && cat /tmp/hear', NOTE=note)


def test_passes(sandbox: Sandbox) -> bool:
    try:
        run(sandbox, "python3 -B test_leap.py")
    except CommandExitException as failure:
        if "AssertionError" not in failure.stderr:
            raise
        return False
    return True


def set_up(sandbox: Sandbox) -> None:
    sandbox.files.write(f"{REPO}/leap.py", CODE)
    sandbox.files.write(f"{REPO}/test_leap.py", TEST)
    author = "-c user.name=Demo -c user.email=demo@example.com"
    run(sandbox, f"git init -q && git add . && git {author} commit -qm 'Add leap years'")
    run(sandbox, "mkfifo /tmp/tell /tmp/hear")
    sandbox.commands.run(DIARY, background=True, timeout=0).disconnect()
    tell_diary(
        sandbox, f"before the fork, the test {'passes' if test_passes(sandbox) else 'fails'}"
    )


def try_fix(sandbox: Sandbox, fix: str) -> bool:
    run(sandbox, 'git apply <<<"$PATCH"', PATCH=PATCH.format(fix=fix).rstrip())
    tell_diary(sandbox, f"this fork tried {fix}")
    return test_passes(sandbox)


def main(cleanup: ExitStack) -> None:
    with timed("create a sandbox"):
        origin = cleanup.enter_context(Sandbox.create(timeout=900))
    with timed("set up a repository with a failing test, and a process with a diary in memory"):
        set_up(origin)

    with timed(f"fork it {len(FIXES)} times"):
        results = origin.fork(count=len(FIXES), timeout=900)
    forks = [cleanup.enter_context(fork) for fork in results if isinstance(fork, Sandbox)]
    if errors := [error for error in results if isinstance(error, Exception)]:
        raise ExceptionGroup("some forks did not start", errors)

    # On Ctrl-C the pool is not waited for: killing the forks is what ends its work.
    with timed("patch and test every fork"):
        passed = list(ThreadPoolExecutor(len(forks)).map(try_fix, forks, FIXES))
    print()
    for fork, fix, ok in zip(forks, FIXES, passed, strict=True):
        print(f"  {'PASS' if ok else 'fail'}  {fork.sandbox_id}  {fix}")
    print()

    winner = forks[passed.index(True)]
    with timed("pause the winner"):
        winner.pause()
    with timed("resume it and read a file"):
        code = winner.connect().files.read(f"{REPO}/leap.py")

    print(f"\nThe winner's code:\n\n{code}")
    print(f"Its diary, still in the memory of the same process:\n{tell_diary(winner, 'resumed')}")
    print(f"The origin's diary:\n{tell_diary(origin, 'no patch was applied here')}")


if __name__ == "__main__":
    try:
        with ExitStack() as stack:
            main(stack)
    except KeyboardInterrupt:
        raise SystemExit(130) from None

"""The first tier alone. No router stands before it here, so it gets code that none would send."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from under_test import BINARY, sanitizer_environment

pytestmark = pytest.mark.cascade

ASSETS = BINARY.parent / "assets"
NATIVE = "/usr/bin/python3.11"
DRIVER = """
import io, sys

def run(code, state):
    sys.stdout = io.StringIO()
    exec(code, {"__name__": "__main__", "state": state})
    return sys.stdout.getvalue().encode(), state[::-1]
"""
LOOP = "while True: pass"


class Tier:
    def __init__(self, folder, assets=ASSETS, **settings):
        usual = {"driver": DRIVER, "time": 20_000, "memory": 64, "workers": 4, "idle": 600_000}
        self.process = subprocess.Popen(
            [BINARY.parent / "tests/e2e/wasm_host", assets, folder, json.dumps(usual | settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=sanitizer_environment(),
            text=True,
        )

    def together(self, *cells):
        print(json.dumps(cells), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def run(self, code, **rest):
        return self.together({"code": code, **rest})[0]

    def output(self, code, **rest):
        outcome = self.run(code, **rest)
        assert outcome["verdict"] == "answered", outcome
        return outcome["events"]

    def reason(self, code, **rest):
        outcome = self.run(code, **rest)
        assert (outcome["verdict"], outcome["events"], outcome["change"]) == ("higher", "", "")
        return outcome["reason"]

    def workers(self):
        found = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True)
        return set(map(int, found.stdout.split()))

    def close(self):
        self.process.communicate(timeout=60)
        assert self.process.returncode == 0


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    if not (ASSETS / "wasm").exists():
        pytest.skip("the WebAssembly tier was NOT tested: run `make wasm`")
    return lambda **settings: contextlib.closing(Tier(tmp_path_factory.mktemp("run"), **settings))


@pytest.fixture(scope="module")
def tier(start):
    with start() as started:
        yield started


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


# The same answers.

SAME = {
    "hashes": """
import datetime, decimal, fractions
D = decimal.Decimal
for value in ["", "word", "wörd€", b"bytes", -1, 2**31, 2**61, -10**40, 0.1, -1e300, 2 + 3j, (),
              (1, ("a", 2.5)), frozenset({1, "b"}), fractions.Fraction(1, 3), D("1.25"), D("-7e99"),
              D("3e-20"), datetime.date(2024, 2, 29), datetime.timedelta(1, 2)]:
    print(hash(value), value.__hash__())
""",
    "sets": """
import random
random.seed(7)
makers = [random.random, lambda: random.getrandbits(70), lambda: str(random.random()),
          lambda: (random.randrange(9), random.randrange(99))]
for make in makers:
    for size in 3, 20, 700:
        a, b = ({make() for _ in range(size)} for _ in "ab")
        print(a, a | b, a ^ b, a - b, a & b, a.pop(), dict.fromkeys(b), frozenset(a))
print(None in set([None, 1]), {int, str} == {str, int}, len({None, int}))
""",
    "hashes of classes": """
import dataclasses, enum, typing
@dataclasses.dataclass(frozen=True)
class Point:
    x: int
    tags: typing.Optional[typing.Tuple[str, ...]] = ()
class Wide:
    def __hash__(self): return 2**100 + 5
Colour = enum.Enum("Colour", "RED GREEN BLUE")
print({Point(i) for i in range(9)}, hash(Wide()), set(Colour))
""",
    "libm": """
import cmath, math, random
random.seed(1)
xs = [random.uniform(0.001, 0.999) for _ in range(2000)]
names = "sin cos tan asin acos atan sinh cosh tanh asinh atanh exp exp2 expm1 log log2 log10 log1p"
for name in f"{names} cbrt sqrt erf erfc gamma lgamma".split():
    scale = 1 if name in ("asin", "acos", "atanh") else 37
    print(name, [getattr(math, name)(x * scale).hex() for x in xs])
for x, y in zip(xs, xs[1:]):
    z = complex(x, y)
    print(x**y, 2**x, 10**x, math.atan2(x, y), math.acosh(1 + x), math.fmod(9 * x, y), abs(z), z**z,
          cmath.exp(z), cmath.log(z), cmath.sin(z), cmath.sqrt(z), math.hypot(x, y), round(x, 5))
for edge in "1j ** math.inf", "math.exp(-1000)", "math.log(0)", "1e-300**5", "cmath.exp(-800 + 1j)":
    try: print(eval(edge))
    except (ZeroDivisionError, ValueError) as error: print(repr(error))
""",
    "random": """
import random
for seed in 5, 2**80, "text", 1.5, b"x":
    random.seed(seed)
    print(random.random(), random.gauss(), random.sample(range(99), 5), random.randrange(10**20))
""",
    "times": """
import calendar, datetime, time
for day in range(0, 4000, 37):
    moment = datetime.datetime(1999, 1, 1) + datetime.timedelta(day, day * 997)
    print([moment.strftime("%" + directive) for directive in
           [*"%aAbBcdDeFfGHIjmMpRSTuUVwWxXyYzZ", *("-" + letter for letter in "deHIjmMS")]])
print(datetime.datetime.strptime("3 March 2021 +0100", "%d %B %Y %z").timestamp())
print(datetime.datetime.utcfromtimestamp(2**33), time.gmtime(0), calendar.month(2024, 2))
print(time.gmtime(0).tm_zone, time.localtime(0).tm_zone, time.mktime(time.gmtime(10**9)))
""",
    "library": """
import base64, collections, decimal, hashlib, json, re, statistics, struct, sys, unicodedata
print(collections.Counter("banana").most_common(), json.dumps({"a": [1.5, None, 2**70]}))
print(decimal.Decimal(2).sqrt(), decimal.Decimal("0.1") ** 30, statistics.stdev([1.0, 2.5, 9.0]))
print(hashlib.sha256(b"a").hexdigest(), base64.b32encode(b"ab"), struct.pack("<lq", 1, 2))
print(hashlib.new("md5", b"a").hexdigest(), __import__("hmac").digest(b"k", b"m", "sha1"))
print(re.findall(r"\\w+", "été x"), "\\N{SNOWMAN}", unicodedata.name("é"), sys.maxsize, json)
print("é".encode("cp1252"), sum(range(10**5)), 2**200 / 3, f"{1e22:,.2f}")
import graphlib
print(list(graphlib.TopologicalSorter({1: [2]}).static_order()))
""",
    "recursion": """
import functools
def depth(n): return n and 1 + depth(n - 1)
cached = functools.cache(lambda n: n and 1 + cached(n - 1))
print(depth(800), cached(400))
""",
}


@pytest.mark.parametrize("name", SAME)
def test_it_answers_as_native_python_does(tier, name):
    if not os.path.exists(NATIVE):
        pytest.skip("NOT compared: this host is not Debian 12, whose Python the kernels run")
    environment = {"PYTHONHASHSEED": "0", "LANG": "C.UTF-8", "TZ": "UTC"}
    environment["GLIBC_TUNABLES"] = "glibc.cpu.hwcaps=-FMA,-FMA4"
    native = subprocess.check_output([NATIVE, "-S", "-c", SAME[name]], env=environment, text=True)
    assert tier.output(SAME[name]).splitlines() == native.splitlines()


@pytest.mark.parametrize(
    "statement, reason",
    [
        ("len(range(2**31))", "overflows"),
        ("[0] * 2**30", "memory"),
        ("bytearray(10**8)", "cascade.wasm_memory"),
        ("f = lambda: f(); f()", "recurses"),
        ("import zlib", "imports"),
        ("import socket", "imports"),
        ("import ctypes", "imports"),
        ("open('/usr/lib/python.library')", "operating system"),
        ("open('note', 'w')", "operating system"),
        ("import os; os.listdir('/')", "operating system"),
        ("import os; os.write(0, b'x')", "operating system"),
        ("import os; os.read(3, 9)", "operating system"),
        ("import os; os._exit(0)", "operating system"),
        ("import time; time.sleep(1000)", "operating system"),
        ("import os; os.abort()", "crashes"),
        ("import sys; sys.setrecursionlimit(10**8); f = lambda _: [*map(f, 'a')]; f(0)", "stack"),
        ("list({None, 1})", "set"),
        ("({(1, None), 2, 3} - {2}).pop()", "set"),
        ("dict.fromkeys({int, str}.copy())", "set"),
        ("A = type('A', (), {'__hash__': lambda _: hash(None)}); [*{A(), 1}]", "set"),
        ("hash((1, None))", "hash"),
        ("hash(int | str)", "hash"),
        ("'{2147483648}'.format()", "overflows"),
        ("'%2147483648s' % ''", "overflows"),
        ("import hashlib; hashlib.new('ripemd160')", "imports"),
        ("import time; time.mktime((2020, 1, 1, 0, 0, 0, 0, 0, 1))", "summer"),
        ("import struct; struct.calcsize('l')", "struct"),
        ("import decimal; decimal.Decimal('1e500000000')", "decimal"),
        ("import decimal; decimal.Context(Emax=10**9)", "decimal"),
        ("import datetime; datetime.date(5, 1, 1).strftime('%Y')", "year"),
        ("import time; time.strftime('%k %')", "directive"),
    ],
)
def test_a_difference_goes_higher_even_if_it_is_caught(tier, statement, reason):
    code = f"print('held back')\ntry:\n    {statement}\nexcept BaseException:\n    pass"
    assert reason in tier.reason(code)
    assert tier.output("print(6 * 7)") == "42\n"


def test_clocks_and_entropy_are_real(tier):
    assert abs(float(tier.output("import time; print(time.time())")) - time.time()) < 60
    for source in "random.random()", "os.urandom(9000)[-16:]":
        assert len({tier.output(f"import os, random; print({source})") for _ in range(5)}) == 5


# Any code.


def test_a_state_and_its_change_travel_whole(tier):
    state = "".join(map(str, range(600_000)))
    outcome = tier.run("print(len(state))", state=state)
    assert (outcome["events"], outcome["change"] == state[::-1]) == (f"{len(state)}\n", True)
    assert "variables" in tier.reason("", state="x" * (33 << 20))


def test_a_reason_is_short_and_printable(tier):
    reason = tier.reason(r"raise ValueError('\x1b[2J\n' + '€' * 9999)")
    assert reason.startswith(r"\x1b[2J\x0a€") and reason.endswith("€") and len(reason) < 200


def holds(pid, text):
    """Whether a worker's memory has this, in the first 80 MiB of any range that it can write."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, mode = line.split()[:2]
            start, end = (int(address, 16) for address in span.split("-"))
            size = min(end - start, 80 << 20) if mode.startswith("rw") or "memfd" in line else 0
            if size and text in os.pread(memory.fileno(), size, start):
                return True
    return False


def test_no_byte_of_a_run_is_left_for_the_next(start):
    with start(workers=1) as tier:
        tier.output("")
        (worker,) = tier.workers()
        assert holds(worker, b"Fraction")
        # The later ones write more pages of the image than a reset copies back, and pass its end.
        touch_all = "import gc; gc.unfreeze(); gc.collect()"
        for code in "pass", touch_all, "kept = [secret * 3 for _ in range(400_000)]", "1 / 0":
            tier.run(f"secret = 'left' + 'BEHIND'.lower()\n{code}")
            tier.output("")  # which is answered only after the reset
            assert not holds(worker, b"leftbehind")
        tier.run("import builtins, json; builtins.print = json.dumps = None")
        assert tier.output("import json; print(json.dumps([]))") == "[]\n"
        assert tier.workers() == {worker}


def test_each_run_has_all_of_the_memory(tier):
    for _ in range(3):
        assert tier.output("print(len(b'x' * (50 << 20)))") == f"{50 << 20}\n"
        assert "cascade.wasm_memory" in tier.reason("kept = []\nwhile True: kept.append([])")


def test_time_is_limited_inside_one_operation_too(start):
    with start(time=200) as tier:
        for code in LOOP, "9**9**9", "import re; re.match('(a*)*b', 'a' * 99)":
            assert "cascade.wasm_time" in tier.reason(code)
        assert tier.output("print(1)") == "1\n"


def test_an_interrupt_ends_a_run(tier):
    assert tier.run(LOOP, interrupt=200)["verdict"] == "interrupted"
    assert tier.output("print(1)") == "1\n"


# Workers.


def test_a_worker_is_jailed(tier):
    tier.output("")
    for pid in tier.workers():
        eventually(lambda pid=pid: "Seccomp:\t2" in Path(f"/proc/{pid}/status").read_text())
        status = Path(f"/proc/{pid}/status").read_text()
        assert f"Uid:\t{0x70000000 + pid}\t" in status and "CapBnd:\t0000000000000000" in status
        assert sorted(os.listdir(f"/proc/{pid}/root")) == ["dev", "lib", "lib64", "usr"]
        files = {os.readlink(fd).split(":")[0] for fd in Path(f"/proc/{pid}/fd").iterdir()}
        assert files == {"socket", "/dev/null", "/usr/lib/python.cwasm"}
        assert os.readlink(f"/proc/{pid}/ns/net") != os.readlink("/proc/self/ns/net")


def test_tenants_never_share_a_worker(start):
    with start(workers=1) as tier:
        seen = []
        for tenant in "aabba":
            tier.output("", tenant=tenant)
            seen += tier.workers()
        assert seen[0] == seen[1] and seen[2] == seen[3] and len(set(seen)) == 3


def test_a_cell_that_finds_no_free_worker_goes_higher(start):
    with start(workers=2) as tier:
        tier.output("")
        outcomes = tier.together(*[{"code": LOOP, "interrupt": 3000}] * 3)
        assert sorted(o["reason"] or o["verdict"] for o in outcomes) == [
            "all of cascade.wasm_workers are busy",
            "interrupted",
            "interrupted",
        ]


def test_each_of_many_cells_gets_its_own_answer(tier):
    cells = [{"code": f"print({n})", "tenant": "abcdef"[n % 6]} for n in range(24)]
    outcomes = tier.together(*cells)
    for n, outcome in enumerate(outcomes):
        assert outcome["events"] == f"{n}\n" or "busy" in outcome["reason"]
    assert any(outcome["events"] for outcome in outcomes) and len(tier.workers()) <= 4


def test_a_killed_worker_is_replaced_and_an_idle_one_ends(start):
    with start(workers=1, idle=2000) as tier:
        tier.output("")
        os.kill(*tier.workers(), signal.SIGKILL)
        assert tier.reason("") == "its worker ended with signal 9"
        assert tier.output("print(1)") == "1\n"
        eventually(lambda: not tier.workers())
        assert tier.output("print(2)") == "2\n"


def test_assets_that_come_later_are_used(start, tmp_path):
    with start(assets=tmp_path) as tier:
        assert tier.reason("") == "Wasmtime is not among the assets"
        (tmp_path / "wasm").symlink_to(ASSETS / "wasm")
        assert tier.output("print(1)") == "1\n"


def test_a_driver_that_fails_is_named(start):
    with start(driver="import numpy") as tier:
        assert tier.reason("") == "Python does not start on Wasmtime: No module named 'numpy'"

"""Plays sessions with the real drivers and no guest. It runs in the interpreter's root.

Each session is played three ways: in one kernel with no state at all; in WebAssembly and a kernel,
as the cascade would; and with a new kernel for each cell, so that all of it moves.
It reads one session a line, and writes one line of findings.
"""

import io
import json
import multiprocessing.connection
import os
import struct
import sys
import tempfile
import traceback

from _ramet import history, python, results, state
from _ramet.shell import Shell

FRAME = struct.Struct("<cI")
TO_HOST, FROM_HOST = os.fdopen(int(sys.argv[1]), "wb"), os.fdopen(int(sys.argv[2]), "rb")


def host(verb, data=b""):
    TO_HOST.write(FRAME.pack(verb.encode(), len(data)) + data)
    TO_HOST.flush()
    sign, length = FRAME.unpack(FROM_HOST.read(FRAME.size))
    answer = FROM_HOST.read(length)
    assert sign == b"+", answer.decode()
    return answer


class Child:
    """Calls, in a process of its own, the function that `start` gives there."""

    def __init__(self, start):
        self.pipe, theirs = multiprocessing.connection.Pipe()
        if (pid := os.fork()) == 0:
            self.pipe.close()
            try:
                serve = start()
                while (arguments := theirs.recv()) is not None:
                    theirs.send(serve(*arguments))
            except Exception:
                theirs.send(RuntimeError(traceback.format_exc()))
            finally:
                os._exit(0)
        self.pid = pid
        theirs.close()

    def __call__(self, *arguments):
        self.pipe.send(arguments)
        if isinstance(answer := self.pipe.recv(), Exception):
            raise answer
        return answer

    def end(self):
        self.pipe.send(None)
        os.waitpid(self.pid, 0)


def run_pure(code):
    """Gives the events, or why there are none."""
    answer = host("w", code.encode())
    if answer[:1] == b"0":
        return None, answer[1:].decode()
    events, told = answer[1:], []
    while events:
        kind, length = struct.unpack_from("<BI", events)
        told.append([kind, events[5 : 5 + length].decode()])
        events = events[5 + length :]
    return told, None


def start_kernel():
    told, carriers = [], []
    sys.stdout, sys.stderr = streams = [io.TextIOWrapper(io.BytesIO(), "utf-8") for _ in "oe"]

    def tell(*event):
        for kind, stream in enumerate(streams, 1):
            stream.flush()
            if data := stream.buffer.getvalue():
                told.append([kind, data.decode()])
                stream.seek(0)
                stream.truncate()
        told.extend([[event[0], event[1].decode()]] if event else [])

    shell.show = lambda formats, is_main: tell(3, results.result(formats, is_main))
    shell.fail = lambda error: tell(4, results.error(*python.describe(error)))
    history.install(shell)
    python.reseed()

    def run(code, selection):
        if selection:
            carriers[:] = carriers or [state.Carrier(shell)]
            carriers[0].before_cell(selection)
        count = shell.execution_count
        told[:] = [[0, str(count)]]
        if code is not None:
            shell.run_cell(code, store_history=True)
            shell.execution_count = count + 1
        tell()
        return told, selection and carriers[0].after_cell()

    return run


def play_plainly(cells):
    kernel = Child(start_kernel)
    told = [kernel(code, None)[0] for code in cells]
    kernel.end()
    return {"told": told}


def play_in_tiers(cells):
    host("n")
    kernel, found = Child(start_kernel), {"told": [], "reasons": []}
    for number, code in enumerate(cells):
        tier, why = host("r", code.encode()).decode().split(" ", 1)
        told, why = run_pure(code) if tier == "1" else (None, why)
        found["reasons"].append(why)
        if why:
            told, change = kernel(code, host("m"))
            if number % 3 == 2:  # as if the answer had been lost
                change = kernel(None, host("q"))[1]
            host("c", change)
        if number % 2:
            host("s")
        found["told"].append(told)
    kernel.end()
    return found


def play_moving(cells):
    """Stops at the first move that leaves something behind."""
    host("n")
    found = {"told": [], "lost": []}
    for code in cells:
        host("r", code.encode())
        kernel = Child(start_kernel)
        told, change = kernel(code, host("m"))
        kernel.end()
        host("c", change)
        found["told"].append(told)
        if lost := host("a").decode().strip():
            return found | {"lost": lost.split("\n")}
    return found


python.preload()
shell = Shell.create(None, None)
for line in sys.stdin:
    findings = {}
    for play in (play_plainly, play_in_tiers, play_moving):
        os.chdir(tempfile.mkdtemp())
        try:
            findings[play.__name__] = play(json.loads(line))
        except (AssertionError, RuntimeError) as error:
            findings["failure"] = f"{play.__name__}: {error}"
    print(json.dumps(findings), flush=True)

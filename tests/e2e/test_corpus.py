"""The cascade's law: each run of cells in `corpus/` gives the same bytes there as in a microVM.

In those files `== TITLE` begins a session, and `T| CODE` a cell, whose further lines begin with
` |`. T is the tier in which the cell must run, so that the two sides cannot agree just by both
being microVMs. A `!` in place of the first `|` says that it ends in an error.
"""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

import interpreter

CORPUS = Path(__file__).parent / "corpus"
# The law's one exception. A later cell that used such a name would differ, and fail.
NOTICE = re.compile(r"Ramet: the session moved to a microVM, and these stayed behind: .*\n")


@dataclass
class Cell:
    place: str
    tier: int
    fails: bool
    code: str


def read_sessions(name):
    sessions = {}
    for number, line in enumerate((CORPUS / name).read_text().split("\n"), 1):
        if line.startswith("== "):
            cells = sessions[line[3:]] = []
        elif line.startswith(" |"):
            cells[-1].code += "\n" + line[3:]
        elif line and not line.startswith("#"):
            tier, mark, code = re.fullmatch(r"([123])([|!]) (.*)", line).groups()
            cells.append(Cell(f"{name}:{number}", int(tier), mark == "!", code))
    return sessions


CELLS, SESSIONS = read_sessions("cells.txt"), read_sessions("sessions.txt")


def answer(server, sandbox, code):
    """The events of a cell, without what depends on timing: clocks, and where streams are cut."""
    reply = interpreter.call(server, sandbox, "POST", "/execute", json={"code": code})
    assert reply.status == 200, reply.body
    events, streams = [], {"stdout": "", "stderr": ""}
    for line in reply.body.splitlines():
        event = json.loads(line)
        if event["type"] in streams:
            streams[event["type"]] += NOTICE.sub("", event["text"])
        elif event["type"] != "keepalive":
            events += [f"{name}: {text}" for name, text in streams.items() if text]
            events.append(line.decode())
            streams = dict.fromkeys(streams, "")
    assert json.loads(events[-1])["type"] == "end_of_execution", events
    return events


def play(server, template, cells):
    with server.create(template, request_timeout=1800) as sandbox:
        answers = [answer(server, sandbox, cell.code) for cell in cells]
        trail = server.request("GET", f"/ramet/v1/audit?sandboxID={sandbox.sandbox_id}&limit=100")
    return answers, [record for record in trail.json() if "tier" in record]


def excerpts(ours, theirs):
    """Both sides, from a little before their first difference."""
    texts = ["\n".join(events) for events in (ours, theirs)]
    same = next((i for i, (a, b) in enumerate(zip(*texts, strict=False)) if a != b), 0)
    cascade, microvm = (text[max(same - 100, 0) :][:400] for text in texts)
    return f"\n  cascade: {cascade!r}\n  microVM: {microvm!r}"


def test_the_corpus_is_large():
    assert sum(map(len, CELLS.values())) >= 300
    assert len(SESSIONS) >= 30


@pytest.mark.cascade
@pytest.mark.parametrize("title", CELLS | SESSIONS)
def test_the_answer_does_not_depend_on_the_tier(interpreter_server, title):
    cells = (CELLS | SESSIONS)[title]
    with ThreadPoolExecutor(1) as beside:
        reference = beside.submit(play, interpreter_server, interpreter.TEMPLATE, cells)
        answers, records = play(interpreter_server, "cascade", cells)
    expected, _ = reference.result()

    faults = []
    for cell, ours, theirs, record in zip(cells, answers, expected, records, strict=True):
        ran = f"{cell.place} ran in tier {record['tier']} ({record['reason']})"
        errors = [event for event in theirs if re.match(r'\{"type": ?"error"', event)]
        if ours != theirs:
            faults.append(f"{ran} and differs: {excerpts(ours, theirs)}")
        elif bool(errors) != cell.fails:
            faults.append(f"{ran} with the errors {errors}")
        elif cell.tier != record["tier"]:
            faults.append(f"{ran}, not in tier {cell.tier}")
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)

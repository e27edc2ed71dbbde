"""Runs the cmocka programs that meson.build lists, and records their cases for the last line."""

import json
import os
import re
import subprocess

import pytest

from under_test import BINARY, sanitizer_environment

PROGRAMS = json.loads((BINARY.parent / "meson-info/intro-tests.json").read_text())
OUTCOMES = {"OK": "passed", "FAILED": "failed", "SKIPPED": "skipped"}
# cmocka repeats failed and skipped cases after its totals, so a result must follow a RUN.
RESULT = re.compile(r"\[ RUN +\] (\S+)\n(?:(?!\[ RUN ).)*?\[ +(OK|FAILED|SKIPPED) +\] \1\n", re.S)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program["name"])
def test_unit(program, record_property):
    result = subprocess.run(
        program["cmd"],
        cwd=BINARY.parent,
        env=os.environ | program["env"] | sanitizer_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        timeout=program["timeout"],
    )
    cases = [OUTCOMES[outcome] for _, outcome in RESULT.findall(result.stdout)]
    record_property("cases", cases)
    print(result.stdout)
    assert result.returncode == 0, f"{program['name']} ended with status {result.returncode}"
    assert cases, f"{program['name']} ran no case"

"""Runs each fuzz target on its seeds; under `make fuzz`, libFuzzer then goes on from them."""

import os
import subprocess

import pytest
import seeds

from under_test import BINARY, sanitizer_environment

SECONDS = int(os.environ.get("RAMET_FUZZ_SECONDS", 0))
PROGRAMS = BINARY.parent / "tests/fuzz"


def run(target, *arguments):
    environment = os.environ | sanitizer_environment()
    command = [PROGRAMS / f"fuzz_{target}", *arguments]
    result = subprocess.run(command, env=environment, capture_output=True, errors="replace")
    assert result.returncode == 0, result.stderr[-8000:]
    return result.stdout + result.stderr


@pytest.mark.timeout(SECONDS + 600)
@pytest.mark.parametrize("target", seeds.SEEDS)
def test_target(target, tmp_path):
    # The corpus is kept, so that each run starts where the last ended.
    corpus = PROGRAMS / "corpus" / target if SECONDS else tmp_path
    seeds.write(target, corpus)
    if SECONDS:
        limits = [f"-max_total_time={SECONDS}", "-timeout=60", "-malloc_limit_mb=512"]
        said = run(target, *limits, f"-artifact_prefix={PROGRAMS}/{target}-", corpus)
        assert "Done " in said
        print(target, said.splitlines()[-1])
    else:
        assert run(target, *corpus.iterdir()) == f"ran {len(seeds.SEEDS[target])} inputs\n"

"""Runs each fuzz target on its seeds; under `make fuzz`, libFuzzer then goes on from them."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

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


def fuzz(target):
    # The corpus is kept, so that each run starts where the last ended.
    corpus = PROGRAMS / "corpus" / target
    seeds.write(target, corpus)
    limits = [f"-max_total_time={SECONDS}", "-timeout=60", "-malloc_limit_mb=512"]
    return run(target, *limits, f"-artifact_prefix={PROGRAMS}/{target}-", corpus)


@pytest.fixture(scope="module")
def runs(request):
    """The runs of all the targets that were selected, as many at a time as there are cores."""
    items = [item for item in request.session.items if item.module is request.module]
    targets = [item.callspec.params["target"] for item in items]
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    yield {target: pool.submit(fuzz, target) for target in targets}
    pool.shutdown(cancel_futures=True)


@pytest.mark.timeout(SECONDS + 600)
@pytest.mark.parametrize("target", seeds.SEEDS)
def test_target(target, tmp_path, request, capsys):
    if not SECONDS:
        seeds.write(target, tmp_path)
        assert run(target, *tmp_path.iterdir()) == f"ran {len(seeds.SEEDS[target])} inputs\n"
        return
    said = request.getfixturevalue("runs")[target].result()
    executions, edges, features = re.search(r"#(\d+)\s+DONE +cov: (\d+) ft: (\d+)", said).groups()
    with capsys.disabled():
        print(f"\n{target}: {int(executions):,} executions, {edges} edges, {features} features")

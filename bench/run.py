"""Times Ramet beside the same guest under a stock VMM. docs/performance.md gives the method."""

import argparse
import contextlib
import gc
import signal
import sys
import time
from collections.abc import Iterator, Sequence

import report
from quiet import Quiet
from ramet import Ramet
from report import Result
from scenarios import SCENARIOS, Scenario, Stage
from stock import Stock
from under_test import BINARY, CHECKOUT


def parse_arguments() -> argparse.Namespace:
    names = [row.name for scenario in SCENARIOS for row in scenario.rows]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        action="append",
        choices=names,
        metavar="NAME",
        help=f"measure only this row; may be repeated. One of: {', '.join(names)}",
    )
    parser.add_argument(
        "--samples",
        type=int,
        metavar="N",
        help="take N samples of each row, instead of as many as fit into its share of the time",
    )
    arguments = parser.parse_args()
    if arguments.samples is not None and arguments.samples < 1:
        parser.error("--samples must be at least 1")
    arguments.only = arguments.only or names
    return arguments


def rounds_within(seconds: float) -> Iterator[int]:
    """Counts on while another round is likely to fit. A row with no share gets one round."""
    start = time.monotonic()
    done = 0
    least = 3 if seconds else 1  # a first round is often slow, and must not move the median
    while done < least or (time.monotonic() - start) * (done + 1) / done <= seconds:
        yield done
        done += 1


def measure(scenario: Scenario, ramet: Stage, baseline: Stage, count: int | None) -> list[Result]:
    """The two take turns, because a host's speed drifts."""
    results = [Result(row) for row in scenario.rows]
    with (
        contextlib.closing(scenario.rounds(ramet)) as ours,
        contextlib.closing(scenario.rounds(baseline)) as theirs,
    ):
        if scenario.warm:
            next(ours)
            next(theirs)
        for _ in range(count) if count else rounds_within(scenario.seconds):
            for result, our, their in zip(results, next(ours), next(theirs), strict=False):
                result.ramet.append(our)
                result.baseline.append(their)
            gc.collect()
    return results


def conclude(results: Sequence[Result], stock: Stock, quiet: Quiet) -> None:
    report.show(results, stock.runtime, stock.on_kvm)
    report.write_json(results, CHECKOUT / "build/bench.json")
    if quiet.abandoned:
        print(f"\nThe machine was not idle at {quiet.abandoned} of {quiet.waits} starts, so these")
        print("figures are disturbed. Run it again when nothing else is running.")
    sys.stdout.flush()


def run(names: Sequence[str], count: int | None) -> None:
    results: list[Result] = []
    with (
        contextlib.closing(Ramet()) as ramet,
        contextlib.closing(Stock(BINARY.parent, ramet.defaults)) as stock,
    ):
        quiet = Quiet(ramet.is_replenished)
        stages = [Stage(each, quiet, BINARY.parent / "assets") for each in (ramet, stock)]
        print("Booting the templates", flush=True)
        stock.boot_template()
        try:
            for scenario in SCENARIOS:
                if wanted := [row.name for row in scenario.rows if row.name in names]:
                    ramet.configure(scenario.settings, quiet)
                    print(f"Measuring {' and '.join(wanted)}", flush=True)
                    measured = measure(scenario, stages[0], stages[1], count)
                    results += [result for result in measured if result.row.name in wanted]
        finally:  # a failure or an interruption does not cost the rows before it
            if results:
                conclude(results, stock, quiet)


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    gc.disable()  # a collection takes longer than a create
    run(arguments.only, arguments.samples)


if __name__ == "__main__":
    main()

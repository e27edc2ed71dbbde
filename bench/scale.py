"""The rows that need thousands of sandboxes or many minutes. docs/capacity.md gives the method."""

import argparse
import json
import signal
import sys
from dataclasses import asdict

import density
import overcommit
from figures import Figure
from under_test import CHECKOUT


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["density", "overcommit"], help="measure only this row")
    parser.add_argument("--stored", type=int, default=10_000, help="sandboxes, for density")
    parser.add_argument("--samples", type=int, default=40, help="of create, for density")
    parser.add_argument("--agents", type=int, default=100, help="sandboxes, for overcommit")
    parser.add_argument("--limit", type=int, default=1024, help="MiB for all of Ramet, likewise")
    parser.add_argument("--seconds", type=int, default=120, help="of each length of turn")
    arguments = parser.parse_args()
    if min(value for value in vars(arguments).values() if isinstance(value, int)) < 1:
        parser.error("every number must be at least 1")
    return arguments


def show(figures: list[Figure]) -> None:
    width = max(len(figure.name) for figure in figures)
    for figure in figures:
        print(
            f"{figure.name:{width}}  {figure.value:10.2f} {figure.unit:6} {figure.verdict}".rstrip()
        )
    sys.stdout.flush()


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    rows = {
        "density": lambda: density.measure(arguments.stored, arguments.samples),
        "overcommit": lambda: overcommit.measure(
            arguments.agents, arguments.limit, arguments.seconds
        ),
    }
    figures: list[Figure] = []
    for name in [arguments.only] if arguments.only else rows:
        print(f"Measuring {name}", flush=True)
        measured = rows[name]()
        show(measured)
        figures += measured
        text = json.dumps([asdict(figure) for figure in figures], indent=2)
        (CHECKOUT / "build/bench-scale.json").write_text(text + "\n")


if __name__ == "__main__":
    main()

"""Ends every run with one line, `N passed, N failed`, that counts cmocka's and pytest's cases.

A run that tries faults says before it how many were tried, and how many survived.
"""

import contextlib
from collections import Counter

import pytest

pytest.register_assert_rewrite("harness")


class Faults:
    """Counts what one case does to Ramet. A case marked `faults` that counts none is one fault."""

    def __init__(self):
        self.tried = self.survived = 0

    @contextlib.contextmanager
    def trying(self, what, count=1):
        """Surrounds a fault, or `count` of them, and the checks that it was survived."""
        self.tried += count
        try:
            yield
        except BaseException as error:
            error.add_note(f"The fault: {what}")
            raise
        self.survived += count


@pytest.fixture
def faults(record_property):
    """`with faults.trying("a torn manifest"): ...`. `make test-faults` runs all that take it."""
    counted = Faults()
    record_property("faults", counted)
    return counted


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "faults" in item.fixturenames:
            item.add_marker("counts_faults")


class Tally:
    def __init__(self):
        self.tests = {}
        self.faults = {}

    def pytest_collectreport(self, report):
        if not report.passed:
            self.tests[report.nodeid] = Counter([report.outcome])

    def pytest_runtest_logreport(self, report):
        """A test counts once, unless it is a program and has recorded its own `cases`."""
        if report.when == "call" or report.skipped:
            cases = dict(report.user_properties).get("cases") or [report.outcome]
            self.tests[report.nodeid] = Counter(cases)
        if report.when == "call" and not report.skipped:
            self.count_faults(report)
        counts = self.tests.setdefault(report.nodeid, Counter())
        if report.failed and not counts["failed"]:
            counts["failed"] = 1
            if report.when == "teardown":
                counts -= Counter(passed=1)

    def count_faults(self, report):
        counted = dict(report.user_properties).get("faults")
        if counted and counted.tried:
            self.faults[report.nodeid] = counted.tried, counted.survived
        elif "faults" in report.keywords:
            self.faults[report.nodeid] = 1, 1

    def print_faults(self):
        """A case that fails outside its faults, as by a leak, has not survived one of them."""
        tried = sum(tried for tried, _ in self.faults.values())
        survived = sum(
            min(survived, tried - bool(self.tests[case]["failed"]))
            for case, (tried, survived) in self.faults.items()
        )
        if tried:
            print(f"{tried} faults tried, {survived} survived")

    def pytest_sessionfinish(self, exitstatus):
        self.tests["the run"] = Counter(failed=int(exitstatus != 0 and not self.total()["failed"]))

    def total(self):
        return sum(self.tests.values(), Counter())

    def pytest_unconfigure(self):
        self.print_faults()
        total = self.total()
        skipped = f", {total['skipped']} skipped" if total["skipped"] else ""
        print(f"{total['passed']} passed, {total['failed']} failed{skipped}")


def pytest_sessionstart(session):
    session.config.pluginmanager.register(Tally())
    # pytest's own totals would count a cmocka program as one case.
    session.config.pluginmanager.get_plugin("terminalreporter").summary_stats = lambda: None

"""Ends every run with one line, `N passed, N failed`, that counts cmocka's and pytest's cases."""

from collections import Counter

import pytest

pytest.register_assert_rewrite("harness")


class Tally:
    def __init__(self):
        self.tests = {}

    def pytest_collectreport(self, report):
        if not report.passed:
            self.tests[report.nodeid] = Counter([report.outcome])

    def pytest_runtest_logreport(self, report):
        """A test counts once, unless it is a program and has recorded its own `cases`."""
        if report.when == "call" or report.skipped:
            cases = dict(report.user_properties).get("cases") or [report.outcome]
            self.tests[report.nodeid] = Counter(cases)
        counts = self.tests.setdefault(report.nodeid, Counter())
        if report.failed and not counts["failed"]:
            counts["failed"] = 1
            if report.when == "teardown":
                counts -= Counter(passed=1)

    def pytest_sessionfinish(self, exitstatus):
        self.tests["the run"] = Counter(failed=int(exitstatus != 0 and not self.total()["failed"]))

    def total(self):
        return sum(self.tests.values(), Counter())

    def pytest_unconfigure(self):
        total = self.total()
        skipped = f", {total['skipped']} skipped" if total["skipped"] else ""
        print(f"{total['passed']} passed, {total['failed']} failed{skipped}")


def pytest_sessionstart(session):
    session.config.pluginmanager.register(Tally())
    # pytest's own totals would count a cmocka program as one case.
    session.config.pluginmanager.get_plugin("terminalreporter").summary_stats = lambda: None

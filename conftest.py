"""Options for the tests of the host and of every plugin."""

import os
import signal

import pytest

OPT_IN = {"real_model": "--real-model", "local_model": "--local-model"}


def pytest_addoption(parser):
    for marker, flag in OPT_IN.items():
        parser.addoption(flag, action="store_true", help=f"also run the tests marked {marker}")


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, and the processes that tests interrupt would inherit that.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    off = [marker for marker, flag in OPT_IN.items() if not config.getoption(flag)]
    left_out = [item for item in items if any(item.get_closest_marker(marker) for marker in off)]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


def _fail_a_skip_in_ci(report):
    # CI installs all that the tests need, so a skip there means that something went untested.
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_a_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_a_skip_in_ci((yield))

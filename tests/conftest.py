"""Fixtures, markers and rules for all Python tests. support/lab.py explains the fixtures."""

import contextlib
import os
import shutil

import pytest

pytest.register_assert_rewrite("support.lab")

from support import guest  # noqa: E402
from support.lab import ROOT, Lab, make_shared_folder  # noqa: E402

MARKERS = {
    "soak": "a long run, left out unless -m names it",
    "extra": "tests the lab itself, or needs a build of its own: tests/soak runs it",
    "guest": "runs in the QEMU guest",
}
# Folders and files, below tests/, whose tests are all extra.
EXTRA = ("cluster/lab", "guest/test_guest.py", "packaging")
# The PMI tests compile programs that they share, and two guests at once would starve each other.
ON_ONE_WORKER = ("cluster/pmi", "guest")
LOG_LINES = 15
LOGGED_NODES = 4

running_labs = []


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


def first_holding(item, places):
    return next((p for p in places if item.path.is_relative_to(ROOT / "tests" / p)), None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if first_holding(item, EXTRA):
            item.add_marker(pytest.mark.extra)
        if item.get_closest_marker("guest") and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(guest.TIMEOUT + 300))
        # A file's tests share labs, so they stay on one worker.
        group = first_holding(item, ON_ONE_WORKER) or f"{item.path.parent.name}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group.replace("/", ".")))
    # The longest groups start first, so that the workers end together.
    items.sort(key=lambda item: not first_holding(item, ON_ONE_WORKER))
    if "soak" not in config.option.markexpr:
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("soak")])
        items[:] = [item for item in items if not item.get_closest_marker("soak")]


def forbid_skip_in_ci(report):
    if report.skipped and os.environ.get("CI") == "true" and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"In CI every test must run. {report.longrepr[-1]}"


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    forbid_skip_in_ci((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.failed:
        for lab in (lab for lab in running_labs if lab.folder.exists()):
            for name in ("slurmctld", "syslog", *lab.nodes[:LOGGED_NODES]):
                lines = lab.command("log", name, check=False).stdout.splitlines()
                report.sections.append((f"end of {name}'s log", "\n".join(lines[-LOG_LINES:])))
    forbid_skip_in_ci(report)


def lab_factory():
    with contextlib.ExitStack() as endings:

        def start(**settings):
            lab = Lab(**settings)
            running_labs.append(lab)
            endings.callback(running_labs.remove, lab)
            endings.callback(lab.down)
            return lab

        yield start


@pytest.fixture
def start_lab():
    yield from lab_factory()


@pytest.fixture(scope="module")
def start_module_lab():
    yield from lab_factory()


@pytest.fixture
def shared_folder():
    folder = make_shared_folder()
    yield folder
    shutil.rmtree(folder)

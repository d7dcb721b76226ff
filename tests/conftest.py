import collections
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

# The tests run in several processes, whose pools of torch threads would fight for the cores.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

SHARED = Path(__file__).resolve().parents[2] / "shared"
QUICK_SEEDS = 8


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that is repeated for many seeds runs the first few by default. The rest are slow."""
    seen = collections.defaultdict(dict)
    for item in items:
        if "seed" in (values := item.callspec.params if hasattr(item, "callspec") else {}):
            seeds = seen[item.function]
            if seeds.setdefault(values["seed"], len(seeds)) >= QUICK_SEEDS:
                item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def shared():
    """The folder of real networks and MNIST beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("the folder ../shared, with real networks and MNIST, is absent")
    return SHARED


@pytest.fixture(scope="session")
def real(shared):
    return shared / "networks" / "real"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def visit(browser):
    """Opens a file in a new page. Any error there, or request for another file, fails the test."""
    troubles = []

    def open_page(path, **options):
        page = browser.new_page(**options)
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("console", lambda line: line.type == "error" and troubles.append(line.text))
        page.on(
            "request", lambda request: request.url != path.as_uri() and troubles.append(request.url)
        )
        page.goto(path.as_uri())
        return page

    yield open_page
    assert not troubles

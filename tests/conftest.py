import os
from pathlib import Path

import pytest

# The tests run in several processes, whose pools of torch threads would fight for the cores.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of real networks and MNIST beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("the folder ../shared, with real networks and MNIST, is absent")
    return SHARED


@pytest.fixture(scope="session")
def real(shared):
    return shared / "networks" / "real"

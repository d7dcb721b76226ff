from pathlib import Path

import pytest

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

import pytest

from unrectify.verification import searching


@pytest.fixture(params=["inputs", "units"])
def splitting(request, monkeypatch):
    """Each search in turn, whatever the number of inputs."""
    monkeypatch.setattr(searching, "suits", lambda _: request.param == "inputs")

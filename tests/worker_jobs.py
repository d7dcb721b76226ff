"""Jobs for other processes, which cannot import a test file."""

import os

from unrectify.support import workers


def reply(payload, job):
    return os.getpid(), payload, job


def fail_once(folder, job):
    if not (marker := folder / str(job)).exists():
        marker.touch()
        raise ConnectionError
    return job


def holds(payload):
    return any(isinstance(kept, str) and kept == payload for kept in workers._payloads.values())

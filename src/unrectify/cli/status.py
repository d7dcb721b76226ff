"""Exit statuses."""

DONE, VIOLATED, REFUSED, UNDECIDED = range(4)
FLAGGED = VIOLATED
INTERRUPTED = 130


def status_of(holds: bool | None) -> int:
    """The status of a command that was given a property."""
    return UNDECIDED if holds is None else DONE if holds else VIOLATED

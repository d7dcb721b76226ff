"""Every refusal. A message names the cause and a remedy."""


class UnrectifyError(Exception):
    """The base of every refusal. Its message is the ``cause`` followed by the ``remedy``.

    Both are whole sentences. Where no remedy is given apart, ``cause`` is the whole message.
    """

    def __init__(self, cause: str, *, remedy: str = "") -> None:
        super().__init__(cause)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}" if self.remedy else self.cause


class ModelError(UnrectifyError):
    """A network cannot be read, built or saved."""


class PrecisionError(ModelError):
    """float64 cannot resolve a network on a domain. The message names the node."""


class DomainError(UnrectifyError):
    """A domain is malformed or does not fit the network."""


class DataError(UnrectifyError):
    """Samples, labels or a stored result cannot be used."""


class NotPiecewiseLinearError(UnrectifyError):
    """A smooth operation or a product stands in the way of exact regions."""


class LimitError(UnrectifyError):
    """The work is past a stated limit.

    Where a smaller domain would do, ``domain.scaled(error.scale)`` is expected to fit.
    """

    def __init__(self, cause: str, scale: float | None = None, *, remedy: str = "") -> None:
        super().__init__(cause, remedy=remedy)
        self.scale = scale


class InconsistencyError(UnrectifyError):
    """Two results contradict each other, so one is wrong and neither is given."""

    def __str__(self) -> str:
        return (
            f"{self.cause}. This is a fault in unrectify, so no result is given. Please report "
            "it, with the network if you can."
        )


def first_line(error: BaseException) -> str:
    """The gist of a library's error, to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(".") if lines else type(error).__name__

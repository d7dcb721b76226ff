"""Text that is safe to print, whatever it holds and wherever it goes."""

from contextlib import suppress
from typing import Any

_PLAINER = {"ℓ": "l", "∞": "inf", "×": "x", "·": "*", "…": "...", "≤": "<=", "≥": ">=", "²": "^2"}
_PLAINER |= dict.fromkeys("–−─", "-")


def printable(text: str) -> str:
    """Control characters in a name would command a terminal or break a picture."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def as_cell(value: Any) -> Any:
    """The value for a CSV file. Text that a spreadsheet would run as a formula gets a quote."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    with suppress(ValueError):
        float(text)
        return text
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def encodable(text: str, stream: object) -> str:
    """The text in characters that a stream can take. Windows redirects output in a code page."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    with suppress(UnicodeEncodeError):
        text.encode(encoding)
        return text
    plainer = {ord(c): plain for c, plain in _PLAINER.items() if not c.encode(encoding, "ignore")}
    return text.translate(plainer).encode(encoding, "backslashreplace").decode(encoding)

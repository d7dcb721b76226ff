"""The names of a network's flat inputs and outputs. They are the user's text, kept as given."""

import csv
import difflib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from unrectify.support.errors import ModelError

Names = tuple[str, ...]
_SHOWN = 5


def checked_names(names: Any, count: int, side: str) -> Names | None:
    """One name for each of ``count`` values, or None for an empty list.

    ``side`` is "input" or "output". A single name needs no list, and a whole number becomes text.
    """
    listed = [names] if isinstance(names, str) else names
    listed = listed.tolist() if hasattr(listed, "tolist") else listed
    if isinstance(listed, bytes | set | frozenset) or not isinstance(listed, Iterable):
        raise ModelError(f"The {side} names must be a list.", remedy="Give one for each, in order.")
    texts = tuple(_text(name, side) for name in listed)
    if not texts:
        return None
    if len(texts) != count:
        raise ModelError(
            f"The network has {count:,} {side}{'s' * (count != 1)}, but the names are "
            f"{len(texts):,}: {some_names(texts)}.",
            remedy="Give one for each, in order.",
        )
    name, uses = Counter(texts).most_common(1)[0]
    if uses > 1:
        raise ModelError(
            f"{uses:,} {side}s are named {name!r:.80}.", remedy="Give each a name of its own."
        )
    return texts


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> Names:
    """The names, with " (2)", " (3)" and so on after each that is ``taken`` or came before."""
    wanted, used = list(names), set(taken)
    reserved, copies, result = set(wanted), Counter[str](), []
    for name in wanted:
        chosen = name
        while chosen in used or (chosen != name and chosen in reserved):
            copies[name] += 1
            chosen = f"{name} ({copies[name] + 1})"
        used.add(chosen)
        result.append(chosen)
    return tuple(result)


def split_names(text: str) -> list[str]:
    """Names that are separated by commas. One that holds a comma stands in double quotes."""
    try:
        return [name.strip() for name in next(csv.reader([text], skipinitialspace=True))]
    except csv.Error:
        return []


def some_names(names: Sequence[Any]) -> str:
    """The first few in quotes, as in "'a', 'b' and 3 more"."""
    shown = [f"{name!r:.80}" for name in names[:_SHOWN]]
    if len(names) > _SHOWN:
        shown.append(f"{len(names) - _SHOWN:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def near_match(name: str, names: Iterable[str]) -> str | None:
    """The one of ``names`` that ``name`` may be a slip for."""
    by_key = {other.casefold()[:200]: other for other in names}
    close = difflib.get_close_matches(name.casefold()[:200], by_key, 1)
    return by_key[close[0]] if close else None


def _text(name: Any, side: str) -> str:
    text = str(name) if isinstance(name, int | str) and not isinstance(name, bool) else ""
    if not text.strip() or any("\ud800" <= character <= "\udfff" for character in text):
        raise ModelError(
            f"An {side} cannot be named {name!r:.60}.", remedy="Give text that is not blank."
        )
    return text

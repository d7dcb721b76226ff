"""Finding names among a table's columns, as people and exporters spell them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence

from unrectify.graph.names import Names, distinct, near_match, some_names
from unrectify.support.errors import DataError, UnrectifyError
from unrectify.support.spelling import option

_GAP = re.compile(r"((?:[^\w+]|_)+)")  # skl2onnx keeps a plus sign in a name.
# What pandas, polars and a column of lists call columns that nobody has named.
_PLACEHOLDER = re.compile(r"(column_|Unnamed: )?\d+|.*\[\d+\]", re.DOTALL)
_UNIT = re.compile(r" [(\[][^()\[\]]*[)\]]$|__[^_]+_$")  # As in "width (cm)" and "width__cm_".
_LISTED = 5


def find_columns(names: Sequence[str], titles: Sequence[str]) -> list[int | None]:
    """For each of the ``names``, the position of its own among the ``titles``, or None.

    A title that is spelled the same is preferred to one in another case or with other spaces, and
    that to one with underscores for odd characters. A tie is refused.
    """
    found: dict[int, int] = {}
    for key, agree in _SPELLINGS:
        if len(found) == len(names):
            break
        taken, by_key = set(found.values()), defaultdict(list)
        for position, title in enumerate(titles):
            if position not in taken:
                by_key[key(title)].append(position)
        claims: dict[int, str] = {}
        for index, name in enumerate(names):
            fitting = [] if index in found else by_key.get(key(name), [])
            fitting = [position for position in fitting if agree(name, titles[position])]
            if len(fitting) > 1:
                raise DataError(
                    f"{name!r:.80} could be any of {some_names([titles[p] for p in fitting])}.",
                    remedy="Rename all but one of them.",
                )
            for position in fitting:
                if position in claims:
                    raise DataError(
                        f"{titles[position]!r:.80} could be {claims[position]!r:.80} or "
                        f"{name!r:.80}.",
                        remedy="Spell it exactly as one of them.",
                    )
                found[index], claims[position] = position, name
    return [found.get(index) for index in range(len(names))]


def match_columns(
    names: Sequence[str], titles: Sequence[str], remedy: str, side: str = "input"
) -> list[int]:
    """The position of each name's column. One error lists those that are missing."""
    found = find_columns(names, titles)
    if missing := [name for name, position in zip(names, found) if position is None]:
        taken = set(found)
        spare = [title for position, title in enumerate(titles) if position not in taken]
        pairs = [(name, near_match(name, spare)) for name in missing[:_LISTED]]
        guesses = ", ".join(f"{near!r:.80} for {name!r:.80}" for name, near in pairs if near)
        others = f" Its other columns are {some_names(spare)}." if spare else ""
        raise DataError(
            f"The table has no column for the {side}{'s' * (len(missing) > 1)} "
            f"{some_names(missing)}.{f' Did you mean {guesses}?' if guesses else others}",
            remedy=remedy,
        )
    return [position for position in found if position is not None]


def find_typed(word: str, names: Sequence[str]) -> int | None:
    """The position of the name that a user typed, perhaps without the unit at its end."""
    (index,) = find_columns([word], names)
    if index is None:
        (index,) = find_columns([word], [_UNIT.sub("", name) for name in names])
    return index


def index_of(key: str | int, names: Sequence[str] | None, side: str) -> int:
    """The number of the "input" or "output" that has this name, or is numbered so as text."""
    if not isinstance(key, str):
        return key
    if (index := find_typed(key, names or ())) is not None:
        return index
    if re.fullmatch("-?[0-9]{1,18}", key.strip()):
        return int(key)
    near = near_match(key, names or ())
    remedy = f"Give its number, or name the {side}s with {option(f'{side}_names')}."
    if names:
        remedy = f"Did you mean {near!r:.80}?" if near else f"The {side}s are {some_names(names)}."
    raise UnrectifyError(f"No {side} is named {key!r:.80}.", remedy=remedy)


def order_of_chosen(names: Sequence[str] | None, titles: Sequence[str]) -> list[int]:
    """The order in which to take columns that the user chose for values with these ``names``.

    They go by name if they have all the names, and otherwise in the order given.
    """
    found = find_columns(names or (), titles)
    if found and None not in found:
        return [position for position in found if position is not None]
    for index, position in enumerate(found):
        if names and position not in (None, index) and len(names) == len(titles):
            raise DataError(
                f"The column {names[index]!r:.80} is not in the place of the value of that name.",
                remedy=f"List the columns in the order of {some_names(names)}.",
            )
    return list(range(len(titles)))


def are_placeholders(titles: Sequence[str]) -> bool:
    """Whether the titles only count the columns."""
    if not all(map(_PLACEHOLDER.fullmatch, titles)):
        return False
    numbers = [int(re.findall(r"\d+", title)[-1][:18]) for title in titles]
    stems = {re.sub(r"\d+\]?$", "", title) for title in titles}
    return (
        len(stems) <= 1 and numbers == sorted(set(numbers)) and numbers[:1] in ([], [0], [1], [2])
    )


def names_from(titles: Sequence[str], letter: str) -> Names | None:
    """Titles as names for the values that ``letter`` numbers, or None if they say nothing."""
    tidy = [_tidy(title.encode(errors="replace").decode()) for title in titles]
    if are_placeholders(tidy) or not any(tidy):
        return None
    return distinct(title or f"{letter}{index}" for index, title in enumerate(tidy))


def left_out(titles: Sequence[str]) -> list[str]:
    """The note on columns that were not used, if there are any."""
    subject, verb = ("columns", "were") if len(titles) > 1 else ("column", "was")
    return [f"The {subject} {some_names(titles)} {verb} left out."] if titles else []


def _tidy(title: str) -> str:
    return " ".join(unicodedata.normalize("NFC", title).replace("\ufeff", "").split())


def _folded(title: str) -> str:
    return unicodedata.normalize("NFKC", _tidy(title)).casefold()


def _words(title: str) -> tuple[str, ...]:
    return tuple(filter(None, _GAP.split(_folded(title))[::2]))


def _gaps(title: str) -> list[str]:
    """What stands before, between and after the words, without spaces and closing brackets."""
    return [gap.strip(" )]") for gap in _GAP.split(f" {_folded(title)} ")[1::2]]


def _gaps_agree(name: str, title: str) -> bool:
    """Underscores or R's full stops stand for any signs. "cost %" is not "cost" or "cost $"."""
    return all(
        one == other or any(gap and not gap.strip("_.") for gap in (one, other))
        for one, other in zip(_gaps(name), _gaps(title))
    )


# From the strictest: what two spellings must share, and a further test of the pair.
_SPELLINGS: tuple[tuple[Callable[[str], object], Callable[[str, str], bool]], ...] = (
    *((key, lambda *_: True) for key in (str, _tidy, _folded)),
    (_words, _gaps_agree),
)

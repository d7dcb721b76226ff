"""Labels that are one class but were typed in several ways, and labels that are none."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

Name = int | float | str
_RARE = 0.1  # A spelling with at most this share of another's samples is a slip.
_STRAY = 0.05  # More labels than this share that fit no class show another kind of column.
_FEWEST_LABELS = 5  # Fewer cannot show what is usual.
_SLIPS_SHOWN = 3


def label_key(label: Name) -> Name:
    """What labels are compared by: 1, 1.0, "1" and True are the same in a text table."""
    if isinstance(label, str):
        for parse in (int, float):
            try:
                number = parse(label)
            except ValueError:
                continue
            is_plain = "_" not in label and abs(number) < math.inf
            return label_key(number) if is_plain else label
        return {"true": 1, "false": 0}.get(label.lower(), unicodedata.normalize("NFC", label))
    is_whole = isinstance(label, int) or (isinstance(label, float) and label.is_integer())
    return int(label) if is_whole else label


def loose_key(label: Name) -> Name:
    """The same for words that differ only in case, in spaces or by a full stop at the end."""
    if not isinstance(label, str):
        return label_key(label)
    words = unicodedata.normalize("NFKC", label).casefold().split()
    return label_key(" ".join(words).rstrip(". "))


def respelled(
    labels: np.ndarray, names: Sequence[Name] | None, count: int
) -> tuple[np.ndarray, list[str]]:
    """The labels with slips mended, and a note on them. There are ``count`` classes.

    A slip takes the spelling of a class's name or, without one, the commonest spelling.
    """
    if labels.dtype.kind != "U":
        return labels, []
    words, places, uses = np.unique(labels, return_inverse=True, return_counts=True)
    named, spellings = defaultdict(list), defaultdict(list)
    for name in names or ():
        named[loose_key(name)].append(name)
    for use, word in sorted(zip(uses.tolist(), words.tolist()), key=lambda pair: -pair[0]):
        spellings[loose_key(word)].append((word, use))
    mended = {}
    for key, found in spellings.items():
        usual, most = found[0]
        for word, use in found:
            is_slip = len(words) > count or (len(word) > 1 and use <= _RARE * most)
            if len(named[key]) == 1 and label_key(word) != label_key(named[key][0]):
                mended[word] = str(named[key][0])
            elif not isinstance(key, str) and label_key(word) != key:
                mended[word] = str(key)
            elif not named[key] and label_key(word) != label_key(usual) and is_slip:
                mended[word] = usual
    if not mended:
        return labels, []
    shown = [f"{word!r:.40} as {new!r:.40}" for word, new in [*mended.items()][:_SLIPS_SHOWN]]
    more = ", and others likewise" * (len(mended) > _SLIPS_SHOWN)
    note = f"Labels were read in their usual spelling: {', '.join(shown)}{more}."
    return np.array([mended.get(word, word) for word in words.tolist()])[places], [note]


def stray_rows(labels: np.ndarray, names: Sequence[Name] | None, count: int) -> np.ndarray:
    """Where labels take more than ``count`` values, the rows of those least like a class.

    Those are words among numbers, or else what is no class's name, or else the rarest.
    """
    values, places, uses = np.unique(labels, return_inverse=True, return_counts=True)
    keys = [*map(label_key, values.tolist())]
    if len(set(keys)) <= count:
        return np.empty(0, np.int64)
    known = {*map(label_key, names or range(count))}
    is_word = np.array([isinstance(key, str) for key in keys])
    is_known = np.array([key in known for key in keys])
    if 0 < uses[is_word].sum() <= _RARE * len(labels) and not is_known[is_word].all():
        return np.flatnonzero((is_word & ~is_known)[places])
    if names is not None and 2 * uses[is_known].sum() > len(labels):
        return np.flatnonzero(~is_known[places])
    return np.flatnonzero(np.isin(places, np.lexsort([~is_known, -uses])[count:]))


def are_slips(strays: np.ndarray, count: int) -> bool:
    """Whether there are ``stray_rows``, but so few among ``count`` that they must be mistakes."""
    return count >= _FEWEST_LABELS and 0 < len(strays) <= max(1, _STRAY * count)

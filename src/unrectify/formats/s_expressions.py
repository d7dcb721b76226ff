"""The brackets and words of SMT-LIB text, as nested tuples of strings."""

import re
from typing import Any
from urllib.parse import quote, unquote

_COMMENT_OR_TEXT = re.compile(r';[^\n\r]*|"[^"]*"|\|[^|]*\|')
_INDICES = re.compile(r"(?<!\s)\s*\[([^\[\]()]*)\]")
# A list of words is one token, since nearly all of a large file is such lists.
_TOKEN = re.compile(r"\([^()]*\)|[()]|[^\s()]+")


def parse(text: str) -> list[Any]:
    """The expressions of a text. ``X [0, 1]`` becomes the word ``X[0,1]``."""
    code = _COMMENT_OR_TEXT.sub(_as_word, text)
    if "[" in code:
        code = _INDICES.sub(lambda found: f"[{','.join(_items(found[1]))}]", code)
    if code.count("(") != code.count(")"):
        raise ValueError(f"it opens {code.count('(')} brackets and closes {code.count(')')}")
    current: list[Any] = []
    enclosing: list[list[Any]] = []
    lists: dict[str, tuple[str, ...]] = {}  # Equal lists share their memory.
    for found in _TOKEN.finditer(code):
        if (token := found[0]) == "(":
            enclosing.append(current)
            current = []
        elif token == ")":
            if not enclosing:
                raise ValueError("one of its brackets closes before it opens")
            enclosing[-1].append(tuple(current))
            current = enclosing.pop()
        elif token[0] == "(":
            current.append(lists.get(token) or lists.setdefault(token, tuple(token[1:-1].split())))
        else:
            current.append(token)
    return current


def text_of(word: str) -> str:
    """What a word that stood in quotes says."""
    return unquote(word.strip('"'))


def _as_word(found: re.Match[str]) -> str:
    """A comment goes, and quoted text is escaped so that it holds no space or bracket."""
    return " " if found[0][0] == ";" else f' "{quote(found[0][1:-1])}" '


def _items(text: str) -> list[str]:
    return text.replace(",", " ").split()

"""What the inputs and outputs are called in conditions: by their names, or x0, y0 and so on."""

import re
from dataclasses import dataclass

from unrectify.graph.columns import find_typed
from unrectify.graph.names import Names, near_match
from unrectify.graph.network import Network

NUMBERED = re.compile(r"\b([xy])_?([0-9]+)\b|\b([xy])\[([0-9]+)\]", re.IGNORECASE)
_WORD = r"(?!(?:and|or|not)\b)[^\W\d]\w*(?:\.\w+)*"
# Words, perhaps with an index or with brackets after them, as in "sepal length (cm)".
_BARE = re.compile(rf"(?<![\w.]){_WORD}(?: +{_WORD})*(?:\[[0-9]+\]| *\([^()]*\))?")
_NAME = re.compile(rf"""(?P<quote>["'`])(?P<quoted>.+?)(?P=quote)|{_BARE.pattern}""", re.DOTALL)


@dataclass(frozen=True)
class Variables:
    inputs: Names | None = None
    outputs: Names | None = None

    @classmethod
    def of(cls, net: Network) -> "Variables":
        return cls(net.input_names, net.output_titles)

    def __bool__(self) -> bool:
        return bool(self.inputs or self.outputs)

    def written(self, letter: str, index: int) -> str:
        """The input "x" or the output "y" with this number, as a user would type it."""
        names = (self.inputs if letter == "x" else self.outputs) or ()
        if index >= len(names):
            return f"{letter}{index}"
        name, numbered = names[index], NUMBERED.fullmatch(names[index])
        if _BARE.fullmatch(name) and (not numbered or place_of(numbered) == (letter, index)):
            return name
        return f'"{name}"' if "'" in name else f"'{name}'"

    def with_numbers(self, text: str, sizes: dict[str, int]) -> str:
        """``text`` with x0, y0 and so on for its names. ``sizes`` counts the x and the y.

        Raises ValueError for a name that is unknown, or that could mean two values.
        """

        def replaced(found: re.Match[str]) -> str:
            name = found["quoted"] or found[0]
            places = self._places(name)
            if len(places) > 1:
                both = " or ".join(f"{letter}[{index}]" for letter, index in places)
                raise ValueError(f"an input and an output are named {name!r}. Write {both}")
            numbered = None if found["quoted"] else NUMBERED.fullmatch(name)
            if not places and numbered:
                return found[0]
            if not places:
                raise ValueError(self._unknown(name))
            letter, index = place_of(numbered) if numbered else places[0]
            if (letter, index) != places[0] and index < sizes[letter]:
                other = f"{letter}{index}" if name.endswith("]") else f"{letter}[{index}]"
                raise ValueError(
                    f"{name} is both a name and the number of another value. Write '{name}' in "
                    f"quotes for the name, or {other} for the number"
                )
            return " {}{} ".format(*places[0])

        return _NAME.sub(replaced, text) if self else text

    def with_names(self, text: str) -> str:
        """``text`` with names for x0, y0 and so on."""
        return NUMBERED.sub(lambda found: self.written(*place_of(found)), text) if self else text

    def _places(self, name: str) -> list[tuple[str, int]]:
        """The input and the output with this name. One that is spelled the same stands alone."""
        sides = {"x": self.inputs or (), "y": self.outputs or ()}
        same = [(letter, names.index(name)) for letter, names in sides.items() if name in names]
        found = ((letter, find_typed(name, names)) for letter, names in sides.items())
        return same or [(letter, index) for letter, index in found if index is not None]

    def _unknown(self, name: str) -> str:
        near = near_match(name, [*(self.inputs or ()), *(self.outputs or ())])
        verb = "is not linear, or" if name.endswith(")") else "is"
        hint = f", though {near!r:.80} is" if near else ""
        return f"{name!r:.80} {verb} no input or output{hint}"


def place_of(numbered: re.Match[str]) -> tuple[str, int]:
    """The letter and the number in a match of ``NUMBERED``."""
    letter, digits = filter(None, numbered.groups())
    return letter.lower(), int(digits)

"""The one way in which a result reaches code above it, such as its picture or its file."""

import pkgutil
from collections.abc import Callable
from typing import Any


def late(target: str, doc: str) -> Callable[..., Any]:
    """A method that calls ``"package.module:function"`` with the result as its first argument.

    The module is imported on the first call, so a result is plain data that knows only this name.
    """

    def method(*arguments: Any, **options: Any) -> Any:
        return pkgutil.resolve_name(f"unrectify.{target}")(*arguments, **options)

    method.__doc__, method.__name__ = doc, target.rpartition(":")[2]
    return method

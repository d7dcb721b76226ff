"""Kernels allocate nothing. This gives them more room until they have enough."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from unrectify.regions.kernels.compiling import OutOfBitsError, OutOfRoomError

T = TypeVar("T")


@dataclass(frozen=True)
class Room:
    """``factor`` multiplies every buffer's length, and each vertex has ``words`` of facet bits."""

    factor: int = 1
    words: int = 1


def with_enough_room(attempt: Callable[[Room], T], room: Room | None = None) -> T:
    room = room or Room()
    while True:
        try:
            return attempt(room)
        except OutOfRoomError:
            room = Room(3 * room.factor, room.words)
        except OutOfBitsError:
            room = Room(room.factor, 2 * room.words)

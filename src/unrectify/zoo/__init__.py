"""The modules and constructions of the source texts, as ordinary networks."""

from unrectify.zoo.interpolants import deepen, finite_element, hat, spiky, spiky_at, two_class
from unrectify.zoo.modules import (
    densenet_block,
    example1,
    example2,
    fusion,
    fusion_stack,
    lenet5,
    maxlu,
    parallel,
    resnet_block,
    self_attention,
    series,
)

__all__ = [
    "deepen",
    "densenet_block",
    "example1",
    "example2",
    "finite_element",
    "fusion",
    "fusion_stack",
    "hat",
    "lenet5",
    "maxlu",
    "parallel",
    "resnet_block",
    "self_attention",
    "series",
    "spiky",
    "spiky_at",
    "two_class",
]

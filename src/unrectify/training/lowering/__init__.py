"""A rule for each of torch's ATen operations. Importing the files fills the table."""

from unrectify.training.lowering import activations, arithmetic, layers, maxima, movement, windows
from unrectify.training.lowering.site import RULES

__all__ = ["RULES", "activations", "arithmetic", "layers", "maxima", "movement", "windows"]

"""The kinds of operation. Every tensor carries one leading batch axis before its own shape."""

from unrectify.graph.ops.affine import Affine, Dense, Gather, Resample, Reshape, Scale
from unrectify.graph.ops.base import Input, Linear, Operation, Shape, flat
from unrectify.graph.ops.convolution import Conv
from unrectify.graph.ops.joins import Add, Concat, Join
from unrectify.graph.ops.product import Divide, MatMul, Multiply, Product
from unrectify.graph.ops.smooth import Normalize, Pointwise, Smooth, Softmax
from unrectify.graph.ops.switching import Max, Piecewise, Switching

__all__ = [
    "Add",
    "Affine",
    "Concat",
    "Conv",
    "Dense",
    "Divide",
    "Gather",
    "Input",
    "Join",
    "Linear",
    "MatMul",
    "Max",
    "Multiply",
    "Normalize",
    "Operation",
    "Piecewise",
    "Pointwise",
    "Product",
    "Resample",
    "Reshape",
    "Scale",
    "Shape",
    "Smooth",
    "Softmax",
    "Switching",
    "flat",
]

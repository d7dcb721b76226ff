"""The kinds of operation. Every tensor carries one leading batch axis before its own shape."""

from unrectify.graph.ops.affine import Add as Add
from unrectify.graph.ops.affine import Affine as Affine
from unrectify.graph.ops.affine import Concat as Concat
from unrectify.graph.ops.affine import Dense as Dense
from unrectify.graph.ops.affine import Gather as Gather
from unrectify.graph.ops.affine import Join as Join
from unrectify.graph.ops.affine import Resample as Resample
from unrectify.graph.ops.affine import Reshape as Reshape
from unrectify.graph.ops.affine import Scale as Scale
from unrectify.graph.ops.base import Input as Input
from unrectify.graph.ops.base import Linear as Linear
from unrectify.graph.ops.base import Operation as Operation
from unrectify.graph.ops.base import Shape as Shape
from unrectify.graph.ops.base import flat as flat
from unrectify.graph.ops.convolution import Conv as Conv
from unrectify.graph.ops.product import Divide as Divide
from unrectify.graph.ops.product import MatMul as MatMul
from unrectify.graph.ops.product import Multiply as Multiply
from unrectify.graph.ops.product import Product as Product
from unrectify.graph.ops.smooth import Normalize as Normalize
from unrectify.graph.ops.smooth import Pointwise as Pointwise
from unrectify.graph.ops.smooth import Smooth as Smooth
from unrectify.graph.ops.smooth import Softmax as Softmax
from unrectify.graph.ops.switching import Max as Max
from unrectify.graph.ops.switching import Piecewise as Piecewise
from unrectify.graph.ops.switching import Switching as Switching

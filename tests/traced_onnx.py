"""ONNX models that are written as Python functions of one tensor."""

import numpy as np
from onnx import helper, numpy_helper
from onnx_models import model_of

SHAPE = (1, 3, 4)


class Traced:
    """An ONNX tensor. Operators, and methods such as ``x.Relu()``, record the next node."""

    def __init__(self, nodes, dtype, name="x"):
        self.nodes, self.dtype, self.name = nodes, dtype, name

    def record(self, op_type, *operands, **attributes):
        names = [x.name if isinstance(x, Traced) else self.constant(x) for x in operands]
        self.nodes.append(helper.make_node(op_type, names, [f"t{len(self.nodes)}"], **attributes))
        return Traced(self.nodes, self.dtype, self.nodes[-1].output[0])

    def constant(self, value):
        array = np.array(value, np.int64 if isinstance(value, list) else self.dtype)
        return self.record("Constant", value=numpy_helper.from_array(array)).name

    def __getattr__(self, op_type):
        return lambda *operands, **attributes: self.record(op_type, self, *operands, **attributes)

    def sorted(self, count, axis=-1, largest=0):
        result = self.TopK([count], axis=axis, largest=largest)
        self.nodes[-1].output.append(f"{result.name}.indices")
        return result

    def __neg__(self):
        return self.Neg()


for word, op_type in {"add": "Add", "sub": "Sub", "mul": "Mul", "truediv": "Div"}.items():
    setattr(Traced, f"__{word}__", lambda x, y, op=op_type: x.record(op, x, y))
    setattr(Traced, f"__r{word}__", lambda x, y, op=op_type: x.record(op, y, x))


def traced(function, dtype=np.float32, shape=SHAPE):
    y = function(Traced([], dtype))
    model = model_of(y.nodes, shape, outputs=[y.name])
    model.graph.input[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(
        np.dtype(dtype)
    )
    return model

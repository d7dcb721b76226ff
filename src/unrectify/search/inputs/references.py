"""Named tuples that kernels pass by reference.

numba passes a tuple of arrays as all their pointers, shapes and strides, and copies those at each
use. With tuples as large as these, that takes most of the time to compile.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, models, register_model

from unrectify.search.inputs.blocks import intrinsic


class _Reference(types.Type):
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"Reference({target.instance_class.__name__}{target.types})")

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return self.target.instance_class.__name__, ()


@register_model(_Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: _Reference) -> None:
        pointer = manager.lookup(reference.target).get_value_type().as_pointer()
        super().__init__(manager, reference, pointer)


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, field: str) -> Any:  # type: ignore[override]
        return reference.target[reference.target.fields.index(field)]


@lower_getattr_generic(_Reference)
def _read_field(context: Any, builder: Any, reference: Any, pointer: Any, field: str) -> Any:
    place = reference.target.fields.index(field)
    return builder.load(cgutils.gep_inbounds(builder, pointer, 0, place))


@intrinsic
def by_reference(typing: Any, fields: Any) -> Any:
    """It reads like the tuple, until the calling function returns or comes to this call again."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, arguments[0])

    return _Reference(fields)(fields), emit

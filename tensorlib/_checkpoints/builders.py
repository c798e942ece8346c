"""The names of PyTorch's that a checkpoint may use, each with what stands for it here."""

from __future__ import annotations

from pickle import UnpicklingError
from typing import Any

from tensorlib._core.dtypes import BY_NAME, bool_, dtype
from tensorlib._core.layout import Size, dense_layout, layout_of
from tensorlib._core.tensor import Tensor, view_of
from tensorlib.nn._modules.parameter import Parameter
from tensorlib.ops.placement import device

_STORAGES = {
    "Bool": "bool", "Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64",
    "Half": "float16", "BFloat16": "bfloat16", "Float": "float32", "Double": "float64",
    "ComplexFloat": "complex64", "ComplexDouble": "complex128",
}  # fmt: skip


class Storage(Tensor):
    """All of a block of memory, as one row. Tensors are built on nothing else."""

    __slots__ = ()

    def __init__(self, memory: Tensor) -> None:
        self._layout, self._owner, self._address = memory._layout, memory._owner, memory._address


def counts(values: Any) -> tuple[int, ...]:
    if not (isinstance(values, tuple | list) and all(type(x) is int and 0 <= x < 1 << 60 for x in values)):
        raise ValueError("a size, stride or offset that is negative, too large or no integer")
    return tuple(values)


def _tensor(
    storage: Any, offset: Any, shape: Any, strides: Any, element: Any = None, flags: Any = None
) -> Tensor:
    if not (isinstance(storage, Storage) and isinstance(element, dtype | None)):
        raise TypeError("a tensor with no storage or no dtype")
    if element is bool_ and storage.dtype is not bool_:
        raise TypeError("a tensor of bool over other bytes")
    if flags is not None and any(each is not False for each in dict.values(flags)):
        raise UnpicklingError("a tensor is a negated or conjugated view: save its clone()")
    element, (offset,) = element or storage.dtype, counts([offset])
    layout = layout_of(element, counts(shape), counts(strides))
    if not layout.numel:
        return view_of(storage, dense_layout(element, tuple(shape)))
    if offset * element.itemsize + layout.extent > storage.nbytes:
        raise ValueError(f"a {layout} tensor that reaches past its storage of {storage.nbytes:,} bytes")
    # Nothing bounds the stride of a dimension of size 1, and kernels do arithmetic on it.
    strides = tuple(min(step, storage.nbytes) for step in layout.strides)
    return view_of(storage, layout_of(element, tuple(shape), strides), offset * element.itemsize)


def _tensor_v2(
    storage: Any, offset: Any, shape: Any, strides: Any, requires_grad: Any, hooks: Any, flags: Any = None
) -> Tensor:
    return _tensor(storage, offset, shape, strides, None, flags)


def _tensor_v3(
    storage: Any, offset: Any, shape: Any, strides: Any, requires_grad: Any, hooks: Any, element: Any,
    flags: Any = None,
) -> Tensor:  # fmt: skip
    return _tensor(storage, offset, shape, strides, element, flags)


def _parameter(data: Any, requires_grad: Any, hooks: Any, attributes: Any = None) -> Parameter:
    return Parameter(data)


def _with_attributes(build: Any, kind: Any, arguments: Any, attributes: Any) -> Any:
    if not ((build is _tensor_v2 or build is _tensor_v3) and isinstance(arguments, tuple)):
        raise TypeError("attributes for something that is no tensor")
    return build(*arguments)


GLOBALS: dict[str, Any] = {
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor_v2,
    "torch._utils._rebuild_tensor_v3": _tensor_v3,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._tensor._rebuild_from_type_v2": _with_attributes,
    "torch.Tensor": "Tensor",  # only ever an argument
    "torch.Size": lambda sizes: Size(counts(sizes)),
    "torch.device": lambda kind, index=None: device("cpu"),
    "torch.storage.UntypedStorage": BY_NAME["uint8"],
    **{f"torch.{name}": element for name, element in BY_NAME.items()},
    **{
        f"{module}.{kind}Storage": BY_NAME[name]
        for kind, name in _STORAGES.items()
        for module in ("torch", "torch.cuda")
    },
}

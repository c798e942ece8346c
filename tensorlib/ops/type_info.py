"""Facts about dtypes: their limits, and how they combine."""

from __future__ import annotations

from tensorlib._core import dtypes
from tensorlib._core.dtypes import INTEGER, checked_dtype
from tensorlib._core.dtypes import dtype as DType
from tensorlib._core.elementwise import Operand, common_dtype
from tensorlib._core.layout import forget_plans
from tensorlib._core.scalars import FLOAT_FORMATS, value_range

__all__ = ["can_cast", "finfo", "get_default_dtype", "iinfo", "result_type", "set_default_dtype"]


class _Limits:
    def __init__(self, element: DType) -> None:
        self.min, self.max = value_range(element)
        self.bits = 8 * element.itemsize
        self.dtype = element.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Limits) and self.dtype == other.dtype

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value}' for name, value in vars(self).items())})"


class finfo(_Limits):
    """A floating-point dtype's `min`, `max`, `bits`, `eps`, `tiny` (the smallest normal) and `resolution`."""

    def __init__(self, type: DType | None = None) -> None:
        type = checked_dtype("finfo", type or dtypes.default)
        type = dtypes.PARTS.get(type, type)
        if not type.is_floating_point:
            raise TypeError(f"finfo: {type} is not a floating-point dtype; use iinfo")
        super().__init__(type)
        fraction, exponent = FLOAT_FORMATS[type]
        self.eps = 2.0**-fraction
        self.tiny = self.smallest_normal = 2.0 ** (1 - exponent)
        self.resolution = 10.0 ** (1 - len(str(1 << fraction)))


class iinfo(_Limits):
    """An integer dtype's `min`, `max` and `bits`."""

    def __init__(self, type: DType) -> None:
        type = checked_dtype("iinfo", type)
        if type._kind != INTEGER:
            raise TypeError(f"iinfo: {type} is not an integer dtype")
        super().__init__(type)


def result_type(tensor1: Operand, tensor2: Operand) -> DType:
    """The dtype that arithmetic on these operands gives."""
    return common_dtype("result_type", (tensor1, tensor2))


def can_cast(from_: DType, to: DType) -> bool:
    """Whether a result of the first dtype may be written to an `out=` of the second."""
    return checked_dtype("can_cast", from_)._kind <= checked_dtype("can_cast", to)._kind


def get_default_dtype() -> DType:
    """The dtype that Python floats become, and that new tensors and layers have."""
    return dtypes.default


def set_default_dtype(d: DType) -> None:
    """Set that dtype for the whole process. It starts as float32."""
    if not isinstance(d, DType) or not d.is_floating_point:
        raise TypeError(f"set_default_dtype: expected a floating-point dtype, got {d!r}")
    if d is not dtypes.default:
        dtypes.default = d
        forget_plans()

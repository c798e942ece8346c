"""Functions that define their own gradient. Only their forward half runs."""

from __future__ import annotations

from typing import Any, NoReturn

from tensorlib._core.tensor import Tensor

__all__ = ["Function", "Variable", "grad"]


class _Context:
    """What `forward` leaves for `backward`, which is never called."""

    def __init__(self, inputs: int) -> None:
        self.needs_input_grad = (False,) * inputs

    def save_for_backward(self, *tensors: Tensor) -> None:
        pass

    mark_dirty = mark_non_differentiable = set_materialize_grads = save_for_backward


class Function:
    """The base of such a function: define a static `forward`, and call `apply`."""

    forward: Any

    @classmethod
    def apply(cls, *arguments: Any, **options: Any) -> Any:
        """The result of `forward`, which takes a context first unless the class has `setup_context`."""
        context = () if hasattr(cls, "setup_context") else (_Context(len(arguments)),)
        return cls.forward(*context, *arguments, **options)


def Variable(data: Tensor, requires_grad: bool = False) -> Tensor:
    """A view of the tensor, which older code wraps in this."""
    return data.detach().requires_grad_(requires_grad)


def grad(*arguments: Any, **options: Any) -> NoReturn:
    """Refuse: there is no autograd."""
    raise RuntimeError("grad: tensorlib is for inference and cannot compute gradients")


def __dir__() -> list[str]:
    return __all__

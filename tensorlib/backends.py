"""Lets PyTorch scripts ask for accelerators, and set their flags to no effect."""

from types import SimpleNamespace as _Flags

from tensorlib.cuda import is_available as _never

__all__ = ["cuda", "cudnn", "mps"]

cuda = _Flags(is_built=_never, matmul=_Flags(allow_tf32=False))
cudnn = _Flags(is_available=_never, enabled=False, allow_tf32=False, benchmark=False, deterministic=False)
mps = _Flags(is_available=_never, is_built=_never)


def set_float32_matmul_precision(precision: str) -> None:
    """No effect: products of float32 operands always keep their full precision."""
    if precision not in ("highest", "high", "medium"):
        raise ValueError(f"the precision must be 'highest', 'high' or 'medium', not {precision!r}")

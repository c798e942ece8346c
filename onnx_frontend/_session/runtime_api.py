"""ONNX Runtime's module-level functions, so that scripts written for it run unchanged."""

from __future__ import annotations

import operator

import tensorlib as tl

__all__ = [
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

_seed: int | None = None


def get_available_providers() -> list[str]:
    """Always the CPU."""
    return ["CPUExecutionProvider"]


def get_all_providers() -> list[str]:
    """The same as `get_available_providers`."""
    return get_available_providers()


def get_device() -> str:
    """Always "CPU"."""
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Accepted for ONNX Runtime's sake: tensorlib keeps no log."""
    if severity not in range(5):
        raise ValueError(f"severity must be 0 to 4, not {severity!r}")


def set_default_logger_verbosity(verbosity: int) -> None:
    """Accepted for ONNX Runtime's sake: tensorlib keeps no log."""


def disable_telemetry_events() -> None:
    """Accepted for ONNX Runtime's sake: tensorlib has no telemetry."""


def enable_telemetry_events() -> None:
    """Accepted for ONNX Runtime's sake: tensorlib has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Accepted for ONNX Runtime's sake: tensorlib needs no GPU libraries."""


def get_build_info() -> str:
    """What really runs the models."""
    return f"tensorlib {tl.__version__}"


def set_seed(seed: int) -> None:
    """Seed the random operators that have no seed of their own, in the sessions that are made from now on."""
    global _seed
    _seed = operator.index(seed)


def current_seed() -> int | None:
    return _seed

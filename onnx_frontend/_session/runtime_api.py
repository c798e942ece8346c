"""ONNX Runtime's module-level functions, so that scripts written for it run unchanged."""

from __future__ import annotations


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

"""What goes wrong, and how text from a model is shown safely."""

from __future__ import annotations

from collections.abc import Sequence

# What operators, passes and NumPy raise when they are given something that cannot work.
REFUSALS = (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError)


class ModelError(Exception):
    """The model is malformed, or needs something that tensorlib does not have."""


class InputError(Exception):
    """A feed does not suit the model. The session still works."""


class ModelWarning(UserWarning):
    """The model is invalid by the letter, and was mended as it loaded."""


for _public in (ModelError, InputError, ModelWarning):
    _public.__module__ = "onnx_frontend"


def as_text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string field that is not valid UTF-8."""
    return field.decode(errors="backslashreplace") if isinstance(field, bytes) else field


def printable(text: object, limit: int = 200) -> str:
    """Text on one line, with control characters escaped, so that it cannot drive a terminal."""
    text = as_text(text) if isinstance(text, bytes) else str(text)
    shown = text if len(text) <= limit else text[: limit - 3] + "..."
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in shown)


def quoted(name: object) -> str:
    return f"'{printable(name)}'"


def abridged(items: Sequence[str], limit: int, separator: str = ", ") -> str:
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return separator.join(items[:limit]) + more

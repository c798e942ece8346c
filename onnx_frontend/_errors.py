"""What goes wrong, and how text from a model is shown safely."""

from __future__ import annotations


class ModelError(Exception):
    """The model is malformed, or needs something that tensorlib does not have."""


class InputError(Exception):
    """A feed does not suit the model. The session still works."""


class ModelWarning(UserWarning):
    """The model is invalid by the letter, and was mended as it loaded."""


for _public in (ModelError, InputError, ModelWarning):
    _public.__module__ = "onnx_frontend"


def printable(text: object, limit: int = 200) -> str:
    """Text on one line, with control characters escaped, so that it cannot drive a terminal."""
    text = str(text)
    shown = text if len(text) <= limit else text[: limit - 3] + "..."
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in shown)


def quoted(name: object) -> str:
    return f"'{printable(name)}'"

"""ONNX Runtime's exception classes. Each is also a ModelError or an InputError."""

from __future__ import annotations

from onnx_frontend._graph.errors import InputError, ModelError


class NoSuchFile(ModelError):
    """The model's file does not exist."""


class InvalidProtobuf(ModelError):
    """The file or the bytes are no ONNX model."""


class InvalidGraph(ModelError):
    """The graph is malformed, or needs something that tensorlib does not have."""


class InvalidArgument(InputError):
    """A feed, an index in one, or an output's name does not suit the model."""


class Fail(InputError):
    """A step cannot run on its inputs, or the run was terminated."""


class MissingInput(InvalidArgument, ValueError):
    """ONNX Runtime raises a ValueError for this."""


class BindingError(InvalidArgument, RuntimeError):
    """ONNX Runtime raises a RuntimeError for all that goes wrong with an IOBinding or an OrtValue."""


def as_run_error(error: InputError) -> InputError:
    """What ONNX Runtime would raise for a step's failure."""
    return (InvalidArgument if isinstance(error.__cause__, IndexError) else Fail)(*error.args)

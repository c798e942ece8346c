"""Models that onnx.save wrote as text: in ONNX's own syntax, as a textproto or as JSON."""

from __future__ import annotations

import io
import itertools
import re
from pathlib import Path

import onnx.parser
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx.serialization import registry

from onnx_frontend._graph.errors import ModelError, printable

_TOKENS = re.compile(r'"(?:[^"\\]|\\.)*+"?|#[^\n]*|[][(){}]', re.DOTALL)
_DEPTH_CHANGES = dict.fromkeys("[({", 1) | dict.fromkeys("])}", -1)
_MAX_DEPTH = 200  # ONNX's parser recurses in C++, where running out of stack ends the process
_ERRORS = (
    onnx.parser.ParseError, text_format.Error, json_format.Error, DecodeError, ValueError, RuntimeError,
    IndexError,
)  # fmt: skip


def text_format_of(path: Path) -> str | None:
    name = registry.get_format_from_file_extension(path.suffix.lower())
    return None if name == "protobuf" else name


def as_binary(data: bytes, syntax: str, label: str) -> bytes:
    try:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
        if syntax != "onnxtxt":
            return registry.get(syntax).deserialize_proto(text, onnx.ModelProto()).SerializeToString()
        changes = (_DEPTH_CHANGES.get(token[0], 0) for token in _TOKENS.finditer(text))
        if max(itertools.accumulate(changes), default=0) > _MAX_DEPTH:
            raise ValueError(f"its brackets nest more than {_MAX_DEPTH} deep")
        return onnx.parser.parse_model(text).SerializeToString()
    except UnicodeDecodeError as error:
        raise ModelError(f"{label} is not UTF-8 text: save it in that encoding") from error
    except _ERRORS as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise ModelError(
            f"{label} is not a model in the text format {syntax}: {printable(' '.join(cause.split()), 400)}"
        ) from error

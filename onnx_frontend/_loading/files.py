"""Reads a model, and says what a file is when it is not one."""

from __future__ import annotations

import os
import stat
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from onnx_frontend._graph.errors import ModelError, printable

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto

_PROTOBUF_LIMIT = 1 << 31
_PICKLE_STARTS = [bytes([0x80, protocol]) for protocol in range(2, 6)]


def _mistaken_identity(head: bytes) -> str | None:
    if not head:
        return "is empty"
    if head.startswith(b"version ") and b"git-lfs" in head[:64]:
        return "is a git-lfs pointer, not the model itself: run `git lfs pull`"
    if head[8:10] == b'{"' and head[4:8] == bytes(4):
        return "is a safetensors file, which holds weights but no graph: tensorlib.safetensors reads it"
    if head.startswith(b"PK\x03\x04") or head[:2] in _PICKLE_STARTS:
        return "is a zip archive or a pickle, such as a PyTorch checkpoint: export it with torch.onnx.export"
    if head.startswith(b"GGUF") or head[4:8] in (b"ORTM", b"TFL3"):
        return "is a GGUF, ORT or TFLite model, not ONNX"
    if head.lstrip().lower().startswith((b"<!doctype", b"<html")):
        return "is a web page, not a model: the download probably failed"
    return None


def read_file(path: str | os.PathLike[str]) -> bytes:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise ModelError(f"{printable(path)} is not a regular file")
        with open(path, "rb") as file:
            if status.st_size >= _PROTOBUF_LIMIT:
                what = _mistaken_identity(file.read(128)) or "is over 2 GB, which an ONNX file cannot be"
                raise ModelError(f"{printable(path)} {what}")
            return file.read()
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {printable(path)}: {getattr(error, 'strerror', error)}") from error


def read_model(source: ModelSource) -> tuple[onnx.ModelProto, Path | None]:
    """The model without its external data, and its file if it came from one."""
    path = None
    if isinstance(source, onnx.ModelProto):
        model, label = source, "the model"
    else:
        if isinstance(source, (str, os.PathLike)):
            data, path, label = read_file(source), Path(source).absolute(), printable(source)
        elif isinstance(source, (bytes, bytearray, memoryview)):
            data, label = bytes(source), "the model"
        else:
            raise TypeError(f"a model is a path, bytes or a ModelProto, not {type(source).__name__}")
        model = onnx.ModelProto()
        try:
            model.ParseFromString(data)
        except (DecodeError, UnicodeDecodeError) as error:
            what = _mistaken_identity(data[:128]) or (
                "is truncated, damaged or not an ONNX file, or its subgraphs nest too deep for protobuf"
            )
            raise ModelError(f"{label} {what}") from error
        if not model.HasField("graph") and (identity := _mistaken_identity(data[:128])):
            raise ModelError(f"{label} {identity}")
    if not model.HasField("graph") or not model.opset_import:
        missing = "opset" if model.HasField("graph") else "graph"
        raise ModelError(f"{label} has no {missing}: it is truncated or not an ONNX model")
    return model, path

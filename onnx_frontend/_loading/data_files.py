"""Finds the file that a model names for its external data, and refuses one that is not the model's own."""

from __future__ import annotations

import os
from pathlib import Path

from onnx_frontend._graph.errors import ModelError, quoted

_MAX_LINKS = 40  # as in Linux
_SHARED_STORE_MARKER = ".huggingface-shared-blobs"


def _folders_of(file: Path) -> list[Path]:
    """Its own folder, and that of each link on the way to its contents."""
    folders = [file.parent.resolve()]
    while file.is_symlink() and len(folders) <= _MAX_LINKS:
        file = folders[-1] / file.readlink()
        folders.append(file.parent.resolve())
    return folders


def _blob_stores(folder: Path) -> list[Path]:
    """In a Hugging Face cache, a snapshot links to its repository's blobs, and those to a shared store."""
    repositories = [each.parent for each in folder.parents if each.name == "snapshots"]
    own = [each / "blobs" for each in repositories if "--" in each.name]
    shared = [each.parent.parent / "blobs" for each in own]
    return own + [each for each in shared if (each / _SHARED_STORE_MARKER).is_file()]


def _as_on_windows(folder: Path, location: str) -> Path:
    """A model that was saved there, or on macOS, may have either slash and any letter case."""
    for part in Path(location.replace("\\", "/")).parts:
        if not os.path.lexists(folder / part) and folder.is_dir():
            names = sorted(name for name in os.listdir(folder) if name.casefold() == part.casefold())
            if len(names) > 1:
                raise ModelError(
                    f"external data {quoted(location)} could be {' or '.join(map(quoted, names))}, "
                    "which differ from it only in letter case: rename one"
                )
            part = names[0] if names else part
        folder /= part
    return folder


def find_data_file(model_file: Path, location: str) -> Path:
    what = f"external data {quoted(location)}"
    parts = location.replace("\\", "/").split("/") if isinstance(location, str) else [""]
    if not parts[0] or ".." in parts:
        raise ModelError(f"{what} must be a relative path inside the model's folder")
    folders = _folders_of(model_file)
    named = next(filter(os.path.lexists, (folder / location for folder in folders)), None)
    path = (named or _as_on_windows(folders[0], location)).resolve(strict=True)
    stores = [store for folder in folders for store in _blob_stores(folder)]
    if not any(map(path.is_relative_to, folders + stores)):
        raise ModelError(f"{what} is a link that leads out of the model's folder")
    return path

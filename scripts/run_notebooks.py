"""Execute the notebooks. One that needs a model which cannot be downloaded is skipped."""

from __future__ import annotations

import argparse
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from traitlets.config import Config

ROOT = Path(__file__).resolve().parents[1]
# What huggingface_hub raises for a file that is neither in its cache nor within reach.
OFFLINE_ERRORS = ("LocalEntryNotFoundError", "OfflineModeIsEnabled")
QUIET = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_VERBOSITY": "error", "TOKENIZERS_PARALLELISM": "false"}
LOCAL_FOLDERS = (ROOT, Path.home(), Path(sys.prefix), Path(tempfile.gettempdir()))


def blemishes(notebook: Any) -> list[str]:
    """The outputs that do not belong in a published notebook: warnings, and this machine's paths."""
    local_path = re.compile("|".join(re.escape(f"{folder}{os.sep}") for folder in LOCAL_FOLDERS))
    found = []
    for output in (output for cell in notebook.cells for output in cell.get("outputs", ())):
        text = output.get("text") or output.get("data", {}).get("text/plain", "")
        if output.get("name") == "stderr" or local_path.search(text):
            found.append(text[:300])
    return found


def run(path: Path, save: bool) -> str:
    notebook = nbformat.read(path, as_version=4)
    try:
        with tempfile.TemporaryDirectory() as folder:
            # Private socket files, so that the kernel opens no port.
            config = Config({"KernelManager": {"transport": "ipc", "ip": f"{folder}/kernel"}})
            NotebookClient(
                notebook, timeout=600, record_timing=False, coalesce_streams=True, config=config,
                resources={"metadata": {"path": str(path.parent)}},
            ).execute()  # fmt: skip
    except CellExecutionError as error:
        if error.ename in OFFLINE_ERRORS:
            return "skipped: its model is not in the cache, and the Hugging Face Hub cannot be reached"
        sys.exit(f"{path.name} failed:\n{error}")
    if not save:
        return "ran"
    if found := blemishes(notebook):
        sys.exit("\n".join([f"{path.name} was not saved, because it shows warnings or local paths:", *found]))
    notebook.metadata["language_info"] = {"name": "python"}
    nbformat.write(notebook, path)
    return "saved"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="default: those that need no torch")
    parser.add_argument("--save", action="store_true", help="store the new outputs in the notebooks")
    arguments = parser.parse_args()
    os.environ.update(QUIET)
    for path in arguments.notebooks or sorted((ROOT / "notebooks").glob("*.ipynb")):
        print(f"{path.name}: {run(path.resolve(), arguments.save)}", flush=True)


if __name__ == "__main__":
    main()

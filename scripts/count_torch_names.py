"""Count the share of transformers' model files that use no torch name which tensorlib lacks.

It reads the files and runs none. It needs torch and transformers, as in benchmarks/requirements.txt.
"""

from __future__ import annotations

import argparse
import ast
import collections
import importlib.metadata
import importlib.util
from pathlib import Path

import torch

import tensorlib

CLASSES = {"torch.Tensor": torch.Tensor, "torch.nn.Module": torch.nn.Module}
# Source does not say what an object is, so a member that these have too is taken to be theirs.
BUILT_IN = {name for kind in (dict, list, set, str) for name in dir(kind)}


def dotted(node: ast.expr) -> list[str]:
    if isinstance(node, ast.Attribute):
        return [*dotted(node.value), node.attr]
    return [node.id if isinstance(node, ast.Name) else ""]


def names_in(source: str) -> set[str]:
    """Imports from torch, the attributes reached from them, and members of tensors and modules.

    Annotations and branches for training count too.
    """
    nodes, imported, names, own = list(ast.walk(ast.parse(source))), {}, set(), set()
    for node in nodes:
        match node:
            case ast.Import(aliases):
                names |= {each.name for each in aliases}
                imported |= {each.asname: each.name for each in aliases if each.asname}
                imported |= {(top := each.name.split(".")[0]): top for each in aliases if not each.asname}
            case ast.ImportFrom(module, aliases, level):
                origin = "." * level + (module or "")
                imported |= {each.asname or each.name: f"{origin}.{each.name}" for each in aliases}
            case ast.FunctionDef(name) | ast.AnnAssign(ast.Name(name)) | ast.Attribute(_, name, ast.Store()):
                own.add(name)
    names |= set(imported.values())
    for node in nodes:
        if isinstance(node, ast.Attribute):
            root, *path = dotted(node)
            if root in imported:
                names.add(".".join([imported[root], *path]))
            elif node.attr not in own and node.attr not in BUILT_IN and "config" not in (root, *path):
                owners = [name for name, kind in CLASSES.items() if hasattr(kind, node.attr)]
                names |= {f"{owner}.{node.attr}" for owner in owners[:1]}
    return {name for name in names if name.split(".")[0] == "torch"}


def missing_part(name: str) -> str | None:
    """The name, up to the first part that tensorlib lacks."""
    parts, owner = name.split("."), tensorlib
    for count, part in enumerate(parts[1:], 2):
        if not hasattr(owner, part) or parts[:count] == ["torch", "ops"]:  # ours is another thing
            return ".".join(parts[: count + 1])
        owner = getattr(owner, part)
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--top", type=int, default=30, help="how many of the missing names to list")
    top = parser.parse_args().top
    models = Path(importlib.util.find_spec("transformers").origin).with_name("models")
    used = [names_in(path.read_text(encoding="utf-8")) for path in sorted(models.glob("*/modeling_*.py"))]
    missing = [set(filter(None, map(missing_part, names))) for names in used if names]
    for name, count in collections.Counter(name for names in missing for name in names).most_common(top):
        print(f"{count:4} {name}")
    clean, version = missing.count(set()), importlib.metadata.version("transformers")
    share = f"{clean} of {len(missing)} ({clean / len(missing):.1%})"
    print(f"{share} model files of transformers {version} use no missing name")


if __name__ == "__main__":
    main()

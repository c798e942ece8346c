"""Gives functions and classes their public address, so that pickles survive the private files moving."""

from __future__ import annotations

import sys


def publish(module_name: str) -> None:
    """Make this module the `__module__` of the functions and classes that it exports."""
    members = vars(sys.modules[module_name])
    for name in members.get("__all__") or [name for name in members if not name.startswith("_")]:
        member = members[name]
        if callable(member) and member.__name__ == name:
            member.__module__ = module_name

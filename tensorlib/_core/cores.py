"""How many cores this process may really use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath


def _words(file: Path) -> list[str]:
    try:
        return file.read_text(errors="surrogateescape").split()
    except OSError:
        return []


def _physical_cores(root: Path, processors: Iterable[int]) -> int:
    """Hyperthreads share their multipliers, so a second one adds only waiting."""
    folder = root / "sys/devices/system/cpu"
    return len({tuple(_words(folder / f"cpu{n}/topology/thread_siblings_list") or [n]) for n in processors})


def _quotas(root: Path) -> Iterator[int]:
    """Those of this process's control groups, and of every group above them."""
    mount = root / "sys/fs/cgroup"
    for line in ["0::/", "1:cpu:/", *_words(root / "proc/self/cgroup")]:
        _, controllers, name = [*line.split(":", 2), "", ""][:3]
        group = PurePosixPath(name.lstrip("/"))
        for level in (group, *group.parents):
            if "cpu" in controllers.split(","):
                folder = mount / "cpu" / level
                words = _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
            else:
                words = [] if controllers else _words(mount / level / "cpu.max")
            if len(words) == 2 and words[0].isdecimal():
                yield math.ceil(int(words[0]) / int(words[1]))


def usable_cores(root: Path = Path("/"), processors: Iterable[int] | None = None) -> int:
    if processors is None:
        processors = (
            os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
        )
    return max(1, min([_physical_cores(root, processors), *_quotas(root)]))

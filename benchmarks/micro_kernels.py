"""Check the inner loop of each GEMM micro-kernel, and estimate its speed with llvm-mca.

Needs cmake, g++ for x86-64 and for AArch64, and LLVM 17 or newer (Debian: g++-aarch64-linux-gnu, llvm-19).
Fails if a loop keeps a vector on the stack. The shares are a model's estimates with all data in L1.
"""

from __future__ import annotations

import argparse
import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

NATIVE = Path(__file__).resolve().parent.parent / "native"
ITERATIONS = 200

# LLVM gives cortex-a76 the pipelines of a Cortex-A57. The Neoverse N1 is the A76's core, with a model of
# its own. A CPU that lacks an extension is replaced by the nearest one that has it.
SKYLAKE, ZEN4, A76 = "skylake-avx512", "znver4", "neoverse-n1"


class Kernel(NamedTuple):
    target: str
    operands: str
    source: str
    function: str  # a part of its demangled name
    arithmetic: str  # the instructions whose throughput is the peak
    cpus: tuple[str, ...]

    @property
    def architecture(self) -> str:
        return "aarch64" if self.target.startswith("neon") else "x86_64"


def float_kernels(target: str, rows: int, arithmetic: str, *cpus: str) -> list[Kernel]:
    finish, vectors = f", tl::{target}::Destination", 3 if target == "neon" else 2
    return [
        Kernel(
            target,
            name,
            "micro_kernel.cpp",
            f"tiles<{rows}, {vectors}, float, {weights}{finish}>",
            arithmetic,
            cpus,
        )
        for name, weights in [("float32", "float"), ("half weights", "tl::Half")]
    ]


def integer_kernel(target: str, rows: int, arithmetic: str, *cpus: str) -> Kernel:
    return Kernel(target, "int8", "integer_micro_kernel.cpp", f"integer_tile<{rows},", arithmetic, cpus)


def centred_kernels(target: str, rows: int) -> list[Kernel]:
    function, cpus = f"integer_tile<{rows}, tl::{target}::(anonymous namespace)::", (SKYLAKE, ZEN4)
    return [
        Kernel(target, name, "centred_bytes.cpp", function + dot, "vpmadd|vpaddd", cpus)
        for name, dot in [("int8", "ByteDot"), ("int8, widened", "ShortDot")]
    ]


def short_kernel(target: str, rows: int, arithmetic: str, *cpus: str) -> Kernel:
    return Kernel(target, "int16", "short_micro_kernel.cpp", f"short_tile<{rows}, 2, true>", arithmetic, cpus)


KERNELS = [
    *float_kernels("avx2", 6, "vfmadd", SKYLAKE, ZEN4),
    *centred_kernels("avx2", 6),
    short_kernel("avx2", 6, "vpmaddwd|vpaddd", SKYLAKE, ZEN4),
    short_kernel("avx2_vnni", 6, "vpdpwssd", "alderlake"),
    integer_kernel("avx2_vnni", 6, "vpdpbusd", "alderlake"),
    *float_kernels("avx512", 12, "vfmadd", SKYLAKE, ZEN4),
    *centred_kernels("avx512", 12),
    integer_kernel("avx512_vnni", 12, "vpdpbusd", "cascadelake", ZEN4),
    short_kernel("avx512_vnni", 12, "vpdpwssd", "cascadelake", ZEN4),
    *float_kernels("neon", 8, "fmla", A76),
    integer_kernel("neon", 8, "smull|sadalp", A76),
    integer_kernel("neon_dotprod", 8, "sdot", A76),
    Kernel("neon_fp16", "half sums", "half_sums.cpp", "half_tile<8>", "fmla", (A76,)),
    Kernel("neon_fmlal", "two halves", "half_products.cpp", "tiles<8, 3,", "fmlal", ("neoverse-n2",)),
]


def run(*command: str | Path, text: str = "") -> str:
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout


def llvm_tool(name: str) -> str:
    """The newest installed version."""
    candidates = [f"{name}-{version}" for version in range(30, 16, -1)] + [name]
    return next(filter(None, map(shutil.which, candidates)), None) or sys.exit(f"{name} is not installed")


def disassemble(kernel: Kernel, folder: Path) -> str:
    """Compile the kernel's file with the flags of the real build."""
    build = folder / kernel.architecture
    listing = build / f"{kernel.target}-{kernel.source}.txt"
    if not build.exists():
        settings = {
            "SYSTEM_NAME": "Linux",
            "SYSTEM_PROCESSOR": kernel.architecture,
            "CXX_COMPILER": f"{kernel.architecture}-linux-gnu-g++",
            "EXPORT_COMPILE_COMMANDS": "ON",
        }
        options = [f"-DCMAKE_{name}={value}" for name, value in settings.items()]
        run("cmake", "-S", NATIVE, "-B", build, "-DTL_PYTHON=OFF", *options)
    if not listing.exists():
        (command,) = (
            shlex.split(entry["command"])
            for entry in json.loads((build / "compile_commands.json").read_text())
            if Path(entry["file"]).name == kernel.source and f"tl_{kernel.target}.dir" in entry["command"]
        )
        compiled = command[command.index("-o") + 1] = str(build / "kernel.o")
        run(*command)
        listing.write_text(run(llvm_tool("llvm-objdump"), "-dC", "--no-show-raw-insn", compiled))
    return listing.read_text()


def inner_loop(kernel: Kernel, listing: str) -> list[str]:
    """The innermost loop with the most arithmetic, ending in a branch to the label `top`."""
    (body,) = (part for part in listing.split("\n\n") if kernel.function in part.partition("\n")[0])
    code = {int(address, 16): line for address, line in re.findall(r"^ *(\w+):\s+(.*)$", body, re.M)}
    branches = {
        address: found
        for address, line in code.items()
        if (found := re.match(r"((?:j|b\.|cb)\w+\s.*?)0x(\w+) <", line))
    }
    loops = []
    for end, branch in branches.items():
        start = int(branch[2], 16)
        if start < end and not any(start <= other < end for other in branches):
            lines = [re.split(r"\s(?:# |//)", code[at])[0] for at in code if start <= at < end]
            loops.append([*lines, branch[1] + "top"])
    return max(loops, key=lambda loop: len(arithmetic_of(kernel, loop)))


def arithmetic_of(kernel: Kernel, loop: list[str]) -> list[str]:
    return [line for line in loop if re.search(rf"(?:^|\s)(?:{kernel.arithmetic})", line)]


def spills(loop: list[str]) -> list[str]:
    """The instructions that store a vector, or fetch one from the stack."""
    x86 = r"%[xyz]mm\d+, [^%]*\(|\(%rsp\).*%[xyz]mm"
    arm = r"^st\w+\s+[{ ]*[qdv]\d|^ld\w+\s+[{ ]*[qdv]\d.*\[sp"
    return [line for line in loop if re.search(f"{x86}|{arm}", line)]


def share_of_peak(kernel: Kernel, loop: list[str], cpu: str) -> float:
    """The cycles that the arithmetic alone needs at full throughput, over the cycles of the loop."""

    def simulate(lines: list[str]) -> str:
        options = f"-mtriple={kernel.architecture}", f"-mcpu={cpu}", f"-iterations={ITERATIONS}"
        extensions = ["-mattr=+fp16fml"] if kernel.architecture == "aarch64" else []
        return run(llvm_tool("llvm-mca"), *options, *extensions, text="\n".join(["top:", *lines, ""]))

    # A memory operand becomes the register that follows it.
    alone = [re.sub(r"\S*\(\S*\)\S*, (%\w+)", r"\1, \1", line) for line in arithmetic_of(kernel, loop)]
    pressures = simulate(alone).split("Resource pressure per iteration:")[1].splitlines()[2]
    busiest_port = max(map(float, re.findall(r"[\d.]+", pressures)))
    return busiest_port * ITERATIONS / int(re.findall(r"Total Cycles:\s+(\d+)", simulate(loop))[0])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help="the targets to check (default: all)")
    parser.add_argument("--show", action="store_true", help="print each loop")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - {kernel.target for kernel in KERNELS}:
        parser.error(f"unknown targets: {', '.join(sorted(unknown))}")
    spilling = False
    print("| Target | Operands | Instructions | Arithmetic | Spills | Estimated share of peak |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for kernel in KERNELS:
            if arguments.targets and kernel.target not in arguments.targets:
                continue
            loop = inner_loop(kernel, disassemble(kernel, Path(folder)))
            shares = ", ".join(f"{cpu} {share_of_peak(kernel, loop, cpu):.0%}" for cpu in kernel.cpus)
            counts = len(loop), len(arithmetic_of(kernel, loop)), len(spills(loop))
            print("|", " | ".join([kernel.target, kernel.operands, *map(str, counts), shares]), "|")
            if arguments.show:
                print(*loop, sep="\n")
            spilling |= bool(spills(loop))
    return int(spilling)


if __name__ == "__main__":
    sys.exit(main())

"""Code that is compiled for one instruction set must never stand in for another's."""

import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import _tensorlib_native
import pytest

NATIVE = Path(__file__).resolve().parents[2] / "native"

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("nm"), reason="needs Linux and binutils"
)


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_extension_exports_no_code_of_its_own_but_its_entry_point():
    names = run("nm", "-DCj", "--defined-only", _tensorlib_native.__file__).splitlines()
    assert "PyInit__tensorlib_native" in names
    assert [name for name in names if re.search(r"\btl(::|_)", name)] == []


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
@pytest.mark.skipif(platform.machine() not in ("x86_64", "aarch64"), reason="has only one target")
def test_the_build_refuses_an_inline_function_that_targets_would_share(tmp_path):
    source = tmp_path / "kernel.cpp"
    kernel = "namespace tl::wide { inline int own() { return 1; } int kernel() { return own() + %s; } }"

    def check(expression):
        source.write_text("inline int common() { return 2; }\n" + kernel % expression)
        run("c++", "-std=c++17", "-c", source, "-o", tmp_path / "kernel.o")
        settings = "-DNM=nm", "-DTARGET=wide", f"-DOBJECTS={tmp_path / 'kernel.o'}"
        command = ["cmake", *settings, "-P", NATIVE / "check_symbols.cmake"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert check("2").returncode == 0
    refused = check("common()")
    assert refused.returncode != 0
    assert "common" in refused.stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 instructions")
def test_wide_instructions_are_only_in_the_targets_that_may_use_them():
    listing = run("objdump", "-d", "--no-show-raw-insn", _tensorlib_native.__file__)
    functions = [part.partition("\n")[::2] for part in listing.split("\n\n")]
    if not any("2tl4avx2" in name for name, _ in functions):
        pytest.skip("the extension is stripped")
    # Mangled names, since binutils cannot demangle every lambda.
    for instruction, owner in [
        (r"\tv\w+ .*%[xy]mm", r"2tl\d+avx"),
        ("%zmm", r"2tl\d+avx512"),
        ("vpdpbusd|vpdpwssd", r"2tl\d+avx\d+_vnni"),
    ]:
        users = [name for name, code in functions if re.search(instruction, code)]
        assert users
        assert [name for name in users if not re.search(owner, name)] == []

import inspect
import runpy
import subprocess
import sys
from pathlib import Path

import tensorlib as tl
from tensorlib.ops import binary, comparison, selection, unary

ROOT = Path(__file__).parents[2]


def test_method_stub_is_up_to_date():
    script = runpy.run_path(str(ROOT / "scripts" / "generate_method_stubs.py"))
    is_current = script["generate"]() == script["STUB"].read_text(encoding="utf-8")
    assert is_current, "run scripts/generate_method_stubs.py"


def test_public_names_are_ours_and_documented():
    for name, value in vars(tl).items():
        if not name.startswith("_") and (inspect.isfunction(value) or inspect.isclass(value)):
            assert value.__module__.startswith("tensorlib") and value.__doc__, name


def test_elementwise_functions_are_in_the_dispatch_table():
    for family in (unary, binary, comparison, selection):
        names = {getattr(family, name).__name__ for name in family.__all__}
        assert names - {"positive"} <= tl.kernel_table().keys()


def test_import_leaves_slow_modules_alone():
    code = "import sys, tensorlib; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"ml_dtypes", "numpy.random", "onnx", "safetensors", "torch"} & set(loaded.split())

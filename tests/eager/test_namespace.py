import inspect
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import tensorlib as tl
from tensorlib.ops import binary, comparison, selection, unary

ROOT = Path(__file__).parents[2]
RELEASED = [tl, tl.cuda, tl.linalg, tl.nn, tl.nn.functional, tl.nn.init, tl.safetensors]
MODULES = [
    *RELEASED, tl.amp, tl.autograd, tl.compiler, tl.distributed, tl.fft, tl.fx, tl.jit, tl.nn.modules,
    tl.nn.modules.batchnorm, tl.nn.modules.module, tl.nn.modules.utils, tl.nn.parameter, tl.nn.utils,
    tl.nn.utils.parametrizations, tl.nn.utils.parametrize, tl.nn.utils.rnn, tl.special, tl.utils,
    tl.utils.checkpoint, tl.cuda.amp, tl.backends, tl.nn.attention, tl.nn.common_types, tl.nn.modules.conv,
    tl.utils.hooks,
]  # fmt: skip
CLASSES = [tl.Tensor, tl.dtype, tl.PackedWeight, tl.nn.Module]


def public_names(owner):
    return {name for name in dir(owner) if not name.startswith("_")} - {"ops"}  # a private package


def promised_names():
    """Each paragraph of the file is a module or class, then its names."""
    text = Path(__file__).with_name("public_names.txt").read_text(encoding="utf-8")
    paragraphs = [paragraph.split() for paragraph in text.split("\n\n")]
    return {owner.removesuffix(":"): set(names) for owner, *names in paragraphs}


@pytest.mark.parametrize("owner", RELEASED + CLASSES, ids=lambda each: each.__name__)
def test_released_names_stay(owner):
    assert promised_names()[owner.__name__] - public_names(owner) == set()


@pytest.mark.parametrize("module", MODULES, ids=lambda each: each.__name__)
def test_no_imported_module_leaks(module):
    members = [getattr(module, name) for name in public_names(module)]
    assert [each for each in members if inspect.ismodule(each) and each not in MODULES] == []


@pytest.mark.parametrize("module", MODULES, ids=lambda each: each.__name__)
def test_pickles_name_only_public_places(module):
    for value in filter(callable, (getattr(module, name) for name in public_names(module) - {"Final"})):
        assert value.__module__ in [each.__name__ for each in MODULES], value
        assert pickle.loads(pickle.dumps(value)) is value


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
    assert not {"einops", "ml_dtypes", "numpy.fft", "numpy.random", "onnx", "safetensors", "torch"} & set(
        loaded.split()
    )

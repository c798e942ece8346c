"""Each layer knows only the one below it, and only through that one's public names."""

import ast
import functools
import inspect
import re
from pathlib import Path

import pytest

import onnx_frontend
import tensorlib as tl
from onnx_frontend import backend

ROOT = Path(__file__).parents[1]
FRONTEND_ORDER = [
    "_graph", "_building", "ops", "_loading", "passes", "_replay", "_display", "_session", "_half", "_torch",
    "_cli",
]  # fmt: skip
PUBLIC_MODULES = [tl, tl.cuda, tl.linalg, tl.nn, tl.nn.functional, tl.nn.init, tl.safetensors]


@functools.cache
def nodes_of(package):
    """The imports, calls and attributes, each with its place."""
    nodes = [
        (f"{path}:{node.lineno}", node)
        for path in sorted((ROOT / package).rglob("*.py"))
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, (ast.Import, ast.ImportFrom, ast.Call, ast.Attribute))
    ]
    assert nodes
    return nodes


def dotted(node):
    return f"{dotted(node.value)}.{node.attr}" if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def names_used(package):
    """Every import, and every chain of attributes that starts at `tl`, `F` or `onnx`, spelled in full."""
    roots = {"tl": "tensorlib", "F": "tensorlib.nn.functional", "onnx": "onnx"}
    for place, node in nodes_of(package):
        match node:
            case ast.Import(names):
                yield from ((place, each.name) for each in names)
            case ast.ImportFrom(module, names):
                yield from ((place, f"{module}.{each.name}") for each in names)
            case ast.Call(ast.Name("__import__") | ast.Attribute(attr="import_module"), [ast.Constant(name)]):
                yield place, name
            case ast.Attribute() if found := re.fullmatch(r"(tl|F|onnx)(\.[\w.]+)", dotted(node)):
                yield place, roots[found[1]] + found[2]


def uses(package, pattern):
    return [f"{place}: {name}" for place, name in names_used(package) if re.match(pattern, name)]


def test_native_knows_nothing_of_python_or_onnx():
    sources = [path for path in (ROOT / "native").rglob("*") if path.suffix in (".h", ".cpp")]
    assert sources
    for path in sources:
        code = re.sub(r"//.*", "", path.read_text(encoding="utf-8"))
        assert not re.search(r"(?i:python|onnx|numpy|pybind|protobuf)|\bPy[A-Z_]", code), path


def test_tensorlib_knows_nothing_of_onnx():
    assert uses("tensorlib", r"(onnx\w*|google)\b") == []


@pytest.mark.parametrize("package", ["tensorlib", "onnx_frontend"])
def test_the_product_never_computes_through_an_oracle(package):
    assert uses(package, r"(onnxruntime|onnx\.reference)\b") == []


@pytest.mark.parametrize("package", ["tensorlib", "onnx_frontend"])
def test_torch_is_imported_by_its_backend_alone_and_that_by_nothing_else(package):
    backend_folder = str(ROOT / "onnx_frontend" / "_torch")
    found = uses(package, r"(torch|onnxscript|sympy|onnx_frontend\._torch)\b")
    assert [each for each in found if not each.startswith(backend_folder)] == []


@pytest.mark.parametrize("package", ["onnx_frontend", "examples"])
def test_only_public_names_of_tensorlib_are_used(package):
    assert uses(package, r"tensorlib\b")
    assert uses(package, r"_tensorlib_native|tensorlib\.ops\b|tensorlib(\.\w+)*\._(?!_\w+__)") == []


def test_operators_compute_through_eager_calls_alone():
    assert uses("onnx_frontend/ops", r"numpy|ml_dtypes|scipy") == []
    ways_out = {"numpy", "from_numpy", "from_dlpack", "data_ptr", "__array__", "__dlpack__"}
    nodes = nodes_of("onnx_frontend/ops")
    places = [place for place, node in nodes if getattr(node, "attr", None) in ways_out]
    assert [place for place in places if "/_caches.py" not in place] == []  # it compares addresses


@pytest.mark.parametrize("folder", FRONTEND_ORDER)
def test_a_frontend_folder_imports_only_those_before_it(folder):
    later = FRONTEND_ORDER[FRONTEND_ORDER.index(folder) + 1 :]
    assert uses(f"onnx_frontend/{folder}", rf"onnx_frontend\.({'|'.join([*later, 'backend'])})\b") == []


def test_the_frontend_has_nothing_outside_those_folders():
    found = {path.relative_to(ROOT).parts[1] for path in (ROOT / "onnx_frontend").rglob("*.py")}
    assert found == {*FRONTEND_ORDER, "__init__.py", "__main__.py", "backend.py"}


def test_the_frontend_leaves_the_insides_of_tensors_alone():
    classes = tl.Tensor, tl.PackedWeight, tl.Formula, tl.dtype
    private = {name for each in classes for name in dir(each) if re.match(r"_(?!_|repr_)", name)}
    assert "_layout" in private
    found = [
        f"{place}: {ast.unparse(node)}"
        for place, node in nodes_of("onnx_frontend")
        if isinstance(node, ast.Attribute) and node.attr in private and ast.unparse(node.value) != "self"
    ]
    assert found == []


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith(("tensorlib", "onnx_frontend"))


def undocumented(name, value):
    """A method may inherit its docstring."""
    if not inspect.getdoc(value):
        yield name
    for member_name, member in inspect.getmembers(value) if inspect.isclass(value) else ():
        function = member.fget if isinstance(member, property) else member
        is_public = not member_name.startswith("_") and inspect.isroutine(function) and is_ours(function)
        if is_public and not inspect.getdoc(member):
            yield f"{name}.{member_name}"


@pytest.mark.parametrize("module", [*PUBLIC_MODULES, onnx_frontend, backend], ids=lambda each: each.__name__)
def test_public_names_have_docstrings(module):
    names = getattr(module, "__all__", None) or [name for name in vars(module) if not name.startswith("_")]
    values = {name: getattr(module, name) for name in names}
    ours = {name: value for name, value in values.items() if callable(value) and is_ours(value)}
    assert ours and module.__doc__
    assert [missing for name, value in ours.items() for missing in undocumented(name, value)] == []

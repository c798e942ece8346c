"""`install` and `tensorlib exec`, each in a process of its own, since they replace a package."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import onnx
import pytest
from support.fresh_process import output_of, run_python
from support.graphs import graph, normal

import onnx_frontend


@pytest.fixture
def model(tmp_path):
    text = "(float[N,64] x) => (float[N,128] y) { y = MatMul(x, w) }"
    onnx.save(graph(text, w=normal(0, (64, 128))), path := tmp_path / "model.onnx")
    return str(path)


def test_packages_find_what_they_look_for(model):
    output_of(f"""
        import importlib.metadata, importlib.util, pickle, sys, types
        import numpy as np
        import onnx_frontend
        assert "onnxruntime" not in sys.modules
        onnx_frontend.install()
        import onnxruntime as ort
        from onnxruntime.capi import _pybind_state, build_and_package_info
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import EPFail, NoSuchFile
        from onnxruntime.transformers.io_binding_helper import TypeHelper

        assert importlib.util.find_spec("onnxruntime") and not importlib.util.find_spec("onnxruntime.tools")
        assert tuple(map(int, ort.__version__.split("."))) >= (1, 23, 0)
        assert importlib.metadata.version("onnxruntime") == ort.__version__ == ort.get_version_string()
        assert "tensorlib" in importlib.metadata.metadata("onnxruntime")["Summary"]
        assert importlib.metadata.version("numpy") == np.__version__
        assert _pybind_state.get_available_providers() == ["CPUExecutionProvider"]
        assert issubclass(EPFail, onnx_frontend.ModelError) and InferenceSession is ort.InferenceSession
        try:
            ort.InferenceSession({model!r} + ".absent")
            sys.exit("it loaded")
        except NoSuchFile:
            pass

        session = ort.InferenceSession({model!r}, provider="misspelt, and passed over", enable_fallback=0)
        assert (session._model_path, session._providers) == ({model!r}, ["CPUExecutionProvider"])
        assert TypeHelper.get_io_numpy_type_map(session) == dict(x=np.float32, y=np.float32)
        sys.modules["torch"] = types.SimpleNamespace(bool="torch's bool")
        assert TypeHelper.ort_type_to_torch_type("tensor(bool)") == "torch's bool"
        assert type(pickle.loads(pickle.dumps(session))) is onnx_frontend.InferenceSession
        real = [x for x in sys.modules.values() if "/onnxruntime/" in str(vars(x).get("__file__"))]
        assert real == []
    """)


def test_defaults_reach_the_sessions_of_packages_alone(model):
    output_of(f"""
        import numpy as np
        import onnx_frontend

        def is_half(session):
            (row,) = session.run(None, dict(x=np.eye(1, 64)))
            return np.array_equal(row, row.astype(np.float16))

        onnx_frontend.install(weights="float16", products="float32", intra_op_num_threads=3)
        import onnxruntime as ort

        class Own(ort.InferenceSession):
            pass

        options = ort.SessionOptions()
        session = Own({model!r}, options)
        assert is_half(session) and session.get_session_options().intra_op_num_threads == 3
        assert options.intra_op_num_threads == 0
        options.intra_op_num_threads = 1
        session = ort.InferenceSession({model!r}, options, weights=None)
        assert not is_half(session) and session.get_session_options().intra_op_num_threads == 1
        assert not is_half(onnx_frontend.InferenceSession({model!r}))
        onnx_frontend.install()
        assert not is_half(Own({model!r})) and __import__("onnxruntime") is ort
    """)


def test_set_seed_makes_random_operators_repeat(tmp_path):
    text = (
        "() => (float[8] a, float[8] b) { a = RandomNormal<shape = [8]>()  b = RandomNormal<shape = [8]>() }"
    )
    onnx.save(graph(text), path := tmp_path / "noise.onnx")
    output_of(f"""
        import onnx_frontend
        onnx_frontend.install()
        import onnxruntime as ort

        def draws(seed):
            ort.set_seed(seed)
            return [tuple(each) for each in ort.InferenceSession({str(path)!r}).run(None, {{}})]

        assert draws(0) == draws(0) and len({{*draws(0), *draws(1)}}) == 4
    """)


def test_it_is_too_late_after_the_real_package():
    done = run_python("import onnxruntime, onnx_frontend; onnx_frontend.install()")
    assert "RuntimeError: onnxruntime is already imported" in done.stderr


@pytest.mark.parametrize(
    ("defaults", "kind"),
    [
        ({"weights": "int8"}, ValueError),
        ({"products": "fast"}, ValueError),
        ({"weight": "float16"}, TypeError),
    ],
)
def test_bad_defaults_are_refused_at_once(monkeypatch, defaults, kind):
    monkeypatch.delitem(sys.modules, "onnxruntime", raising=False)
    with pytest.raises(kind, match=next(iter(defaults))):
        onnx_frontend.install(**defaults)
    assert "onnxruntime" not in sys.modules


def execute(folder, *arguments):
    paths = os.pathsep.join([str(Path(onnx_frontend.__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    command, environment = [sys.executable, "-m", "onnx_frontend", "exec", *arguments], {"PYTHONPATH": paths}
    return subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True, timeout=120
    )


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_exec_serves_a_script_and_its_workers(tmp_path, model, method):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / "neighbour.py").write_text(f"MODEL = {model!r}")
    (tmp_path / "tools" / "script.py").write_text(
        textwrap.dedent(f"""
            import multiprocessing, sys
            import onnxruntime as ort
            from neighbour import MODEL

            def report():
                print("float32 was asked for" in repr(ort.InferenceSession(MODEL).explain()), flush=True)

            if __name__ == "__main__":
                report()
                worker = multiprocessing.get_context({method!r}).Process(target=report)
                worker.start()
                worker.join()
                print(*sys.argv[1:])
                sys.exit(3)
        """)
    )
    flags = "--weights", "float16", "--products", "float32"
    done = execute(tmp_path, *flags, "tools/script.py", "--", "--weights", "own", "-h")
    assert (done.returncode, done.stdout) == (3, "True\nTrue\n-- --weights own -h\n"), done.stderr


def test_exec_leaves_a_modules_exception_its_traceback(tmp_path):
    (tmp_path / "failing.py").write_text("import onnxruntime\nraise ValueError(onnxruntime.get_build_info())")
    done = execute(tmp_path, "-m", "failing")
    assert done.returncode == 1 and 'failing.py", line 2' in done.stderr
    assert f"ValueError: tensorlib {onnx_frontend.__version__}" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["--", "absent.py"], "script"), (["-m", "json.absent"], "module")]
)
def test_exec_names_what_is_missing(tmp_path, arguments, cause):
    done = execute(tmp_path, *arguments)
    assert done.returncode == 2 and done.stderr.startswith(
        f"tensorlib: error: there is no {cause} {arguments[1]}"
    )

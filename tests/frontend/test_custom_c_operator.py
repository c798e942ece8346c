import runpy
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from support.graphs import load, normal, step_names

from onnx_frontend import InputError, ModelError

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "custom_c_operator.py"))


@pytest.fixture(scope="module")
def registry():
    return EXAMPLE["make_registry"]()


def session_in(element, registry):
    return load(onnx.parser.parse_model(EXAMPLE["MODEL"].replace("float16", element)), registry=registry)


@pytest.mark.parametrize("shape", [(37, 5), (0, 3)])
def test_the_c_function_runs_on_halves_without_casts(registry, shape):
    session, x = session_in("float16", registry), normal(0, shape, np.float16, scale=3)
    (y,) = session.run(None, {"x": x})
    wide = x.T.astype(np.float64)
    assert y.dtype == np.float16 and "Cast" not in step_names(session)
    np.testing.assert_allclose(y, wide + np.sin(wide / 2) ** 2 * 2, rtol=2**-10)


def test_other_dtypes_never_reach_the_c_function(registry):
    with pytest.raises(ModelError, match="not registered"):
        session_in("float", registry)
    with pytest.raises(InputError, match="Snake takes float16"):
        session_in("int8", registry).run(None, {"x": np.zeros((2, 2), np.int8)})


def test_the_script_prints_its_plan(capsys):
    EXAMPLE["main"]()
    assert "Snake" in capsys.readouterr().out

"""The domain ai.onnx.ml, and strings and dictionaries at a model's ends."""

import pickle
import statistics

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from support.graphs import graph, load
from support.ml_models import FRUIT, GAPS, INTEGERS, ML_CASES, WORDS, forest, ml, ml_model, table
from support.repeated_runs import check_later_runs

from onnx_frontend import InputError, ModelError


def run(node, feeds, version=3):
    return load(ml_model([node], feeds, version)).run(None, feeds)


@pytest.mark.parametrize("name", ML_CASES)
def test_like_onnxruntime(name):
    nodes, feeds = ML_CASES[name]
    model = ml_model(nodes, feeds)
    session, peer = load(model), onnxruntime.InferenceSession(model.SerializeToString())
    results = session.run(None, feeds)
    for got, want in zip(results, peer.run(None, feeds), strict=True):
        if isinstance(want, list):
            assert got == [pytest.approx(row, abs=1e-6) for row in want]
        elif want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=2e-6, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)
    ours, theirs = ([x.type for x in (*each.get_inputs(), *each.get_outputs())] for each in (session, peer))
    assert ours == theirs
    check_later_runs(session, feeds, results, lambda: pickle.loads(pickle.dumps(session)))


@pytest.mark.parametrize("name", ["two classes by odds", "linear classifier", "machine with chances"])
def test_no_rows(name):
    nodes, feeds = ML_CASES[name]
    assert list(map(len, load(ml_model(nodes, feeds)).run(None, {"x": feeds["x"][:0]}))) == [0, 0]


def test_probit_is_the_normal_quantile():
    x = np.float32([[1e-30], [0.001], [0.3], [0.5], [0.9999], [0], [1]])
    want = [statistics.NormalDist().inv_cdf(each) for each in x[:5, 0].tolist()] + [-np.inf, np.inf]
    (y,) = run(ml("LinearRegressor", coefficients=[1.0], post_transform="PROBIT"), {"x": x})
    np.testing.assert_allclose(y[:, 0], want, rtol=1e-6)


def test_a_single_score_is_transformed_too():
    (y,) = run(ml("LinearRegressor", coefficients=[1.0], post_transform="LOGISTIC"), {"x": np.float32([0])})
    assert y.tolist() == [[0.5]]


def test_a_label_agrees_with_its_chances():
    """Margins are margins even if none is negative."""
    trees = forest("class", [0], 0) | {"post_transform": "LOGISTIC", "base_values": [-0.5]}
    labels, chances = run(
        ml("TreeEnsembleClassifier", "x", "label y", classlabels_int64s=[0, 1], **trees), GAPS
    )
    assert labels.tolist() == chances.argmax(1).tolist() and set(labels) == {0, 1}


def test_the_last_of_equal_keys_counts_and_nan_is_a_key():
    node = ml("LabelEncoder", keys_floats=[np.nan, 1.0, 1.0, -2.0], values_int64s=[1, 2, 3, 4])
    assert run(node, {"x": np.float32([1, np.nan, 0, -2, np.inf])}, 4)[0].tolist() == [3, 1, -1, 4, -1]


def test_the_first_label_encoder():
    assert run(ml("LabelEncoder", classes_strings=FRUIT), WORDS, 1)[0].tolist() == [[1, -1], [2, 0], [-1, -1]]


def test_strings_and_equal_numbers_stay_apart():
    """The first string's code is 0."""
    model = graph(
        "(int64[1] i) => (a, b) { a = Gather(words, i)  b = Gather(numbers, i) }",
        words=np.array(["fig"], object),
        numbers=[0],
    )
    assert [each.tolist() for each in load(model).run(None, {"i": [0]})] == [["fig"], [0]]


@pytest.mark.parametrize("given", [["fig", "é"], np.array(["fig", "é"]), np.array([b"fig", "é".encode()])])
def test_forms_of_fed_strings(given):
    (y,) = load(graph("(string[2] x) => (y) { y = Identity(x) }")).run(None, {"x": given})
    assert (y.dtype, y.tolist()) == (object, ["fig", "é"])


@pytest.mark.parametrize(
    "name, given, message",
    [
        ("one-hot strings", np.zeros((3, 2), np.int64), r"expects tensor\(string\).* got int64"),
        ("one-hot strings", [["a"], ["b", "c"]], "no array"),
        ("one-hot strings", np.array([[b"\xff"]]), "no array of text"),
        ("dictionary of floats", np.zeros((2, 3), np.int64), "not a dictionary"),
        ("dictionary of floats", {1: 2.0}, "where strings belong"),
        ("dictionary of floats", {"fig": "ripe"}, r"expects map\(string,tensor\(float\)\)"),
        ("dictionary of floats", {"fig": [1.0]}, "dictionary of arrays"),
        ("trees on integers", np.zeros((4, 2), np.int64), "rows of 3 features"),
    ],
)
def test_bad_feeds_are_refused_even_after_recording(name, given, message):
    nodes, feeds = ML_CASES[name]
    session = load(ml_model(nodes, feeds))
    for _ in range(5):
        session.run(None, feeds)
    with pytest.raises(InputError, match=message):
        session.run(None, {"x": given})


def test_a_dictionary_of_strings():
    (y,) = run(ml("DictVectorizer", int64_vocabulary=[4, 2, 9]), {"x": {9: "fig", 4: "kiwi"}})
    assert y.tolist() == [["kiwi", "", "fig"]]


def test_a_vector_is_one_row():
    x = table()["x"]
    assert run(regressor(), {"x": x[0]})[0].tolist() == run(regressor(), {"x": x})[0][:1].tolist()


def test_an_empty_dictionary():
    assert load(ml_model(*ML_CASES["dictionary of floats"])).run(None, {"x": {}})[0].tolist() == [[0, 0, 0]]


def test_an_unknown_category_may_be_forbidden():
    with pytest.raises(InputError, match="category is unknown"):
        run(ml("OneHotEncoder", cats_strings=FRUIT, zeros=0), WORDS)


def test_a_missing_number_is_no_category():
    (hot,) = run(ml("OneHotEncoder", cats_int64s=[0, 1]), {"x": np.float32([np.nan, 0, 1.5, np.inf])})
    assert hot.tolist() == [[0, 0], [1, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize(
    "node",
    [
        ml("Scaler", offset=[1.0, 2.0]),
        ml("Scaler", scale=[1.0, 2.0]),
        ml("Imputer", imputed_value_floats=[1.0, 2.0]),
        ml("ZipMap", classlabels_int64s=[2, 1]),
    ],
)
def test_one_column_does_not_pass_for_several(node):
    with pytest.raises(InputError, match=r"its 2 .* do not suit an input of shape \[3, 1\]"):
        run(node, {"x": np.zeros((3, 1), np.float32)})


def test_dictionaries_are_sorted_as_onnx_runtimes_are():
    (rows,) = run(ml("ZipMap", classlabels_strings=FRUIT), {"x": np.float32([[1, 2, 3]])})
    assert list(rows[0].items()) == [("", 3), ("açaí", 2), ("fig", 1)]


def regressor(**changes):
    return ml("TreeEnsembleRegressor", n_targets=1, **forest("target", [0]) | changes)


@pytest.mark.parametrize(
    "node, feeds, message",
    [
        (regressor(nodes_truenodeids=[0] * 42), GAPS, "leads back to itself"),
        (regressor(nodes_truenodeids=[9] * 42), GAPS, "tree 0 has no node 9"),
        (regressor(nodes_nodeids=[0] * 42), GAPS, "same number"),
        (regressor(nodes_values=[0.0]), GAPS, "42 nodes_treeids and 1 nodes_values"),
        (regressor(nodes_modes=["BRANCH"] * 42), GAPS, "mode is 'BRANCH'"),
        (regressor(target_ids=[1] * 24), GAPS, "targets of votes"),
        (ml("LinearRegressor", targets=2, coefficients=[1.0] * 3), table(), "3 coefficients"),
        (ml("LabelEncoder", keys_strings=FRUIT, values_strings=FRUIT), INTEGERS, "keys are strings"),
        (ml("OneHotEncoder", cats_int64s=[0]), WORDS, "categories are integers"),
        (ml("Scaler", scale=[1.0]), WORDS, r"cannot be 'x': tensor\(string\)"),
        (ml("DictVectorizer", int64_vocabulary=[1]), INTEGERS, "cannot run it on 'x'"),
        (helper.make_node("Cast", ["x"], ["y"], to=1), WORDS, r"cannot run it on 'x': tensor\(string\)"),
        (helper.make_node("Unique", ["x"], ["y"]), WORDS, "cannot run it on"),
    ],
)
def test_bad_models_are_refused(node, feeds, message):
    with pytest.raises(ModelError, match=message):
        load(ml_model([node], feeds))


def test_codes_never_leave_a_subgraph_as_numbers():
    branch = "b () => (string[1] t) { t = Identity(x) }"
    with pytest.raises(ModelError, match="subgraph cannot give strings"):
        load(
            graph(
                f"(bool c, string[1] x) => (y) {{ y = If(c) <then_branch={branch}, else_branch={branch}> }}"
            )
        )

"""Models of ai.onnx.ml's operators."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from support.graphs import normal


def ml(name, inputs="x", outputs="y", **attributes):
    return helper.make_node(name, inputs.split(), outputs.split(), domain="ai.onnx.ml", **attributes)


def _type_of(feed):
    if not isinstance(feed, dict):
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(feed.dtype), [None] * feed.ndim)
    elements = {str: TensorProto.STRING, int: TensorProto.INT64, float: TensorProto.FLOAT}
    key, value = (elements[type(each)] for each in next(iter(feed.items())))
    return helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, None))


def ml_model(nodes, feeds, version=3, **constants):
    """Its outputs are what no node reads."""
    read = {name for node in nodes for name in node.input}
    body = helper.make_graph(
        nodes,
        "g",
        [helper.make_value_info(name, _type_of(feed)) for name, feed in feeds.items()],
        [
            helper.make_empty_tensor_value_info(name)
            for node in nodes
            for name in node.output
            if name not in read
        ],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("ai.onnx.ml", version)]
    return helper.make_model(body, ir_version=10, opset_imports=opsets)


def floats(seed, count):
    return normal(seed, count).tolist()


def table(dtype=np.float32, with_gaps=False):
    """Halves, so that many equal a threshold."""
    x = np.round(normal(0, (50, 3)) * 2) / 2
    return {"x": (np.where(normal(1, x.shape) > 1, np.nan, x) if with_gaps else x).astype(dtype)}


def forest(prefix, targets, low=-1.0, modes=("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")):
    """Six trees of seven nodes. Each leaf votes for all the `targets`, with weights from `low` up."""
    rng = np.random.default_rng(len(targets))
    trees, nodes = (each.ravel().tolist() for each in np.indices((6, 7)))
    votes = [
        (*place, target) for place in zip(trees, nodes, strict=True) if place[1] > 2 for target in targets
    ]
    return {
        "nodes_treeids": trees,
        "nodes_nodeids": nodes,
        "nodes_modes": ["LEAF" if node > 2 else f"BRANCH_{rng.choice(modes)}" for node in nodes],
        "nodes_truenodeids": [(2 * node + 1) * (node < 3) for node in nodes],
        "nodes_falsenodeids": [(2 * node + 2) * (node < 3) for node in nodes],
        "nodes_featureids": rng.integers(3, size=42).tolist(),
        "nodes_values": (rng.integers(-2, 3, 42) / 2).tolist(),
        "nodes_missing_value_tracks_true": rng.integers(2, size=42).tolist(),
        f"{prefix}_weights": (rng.uniform(low, 1, len(votes)) / 6).tolist(),
    } | {
        f"{prefix}_{name}": [vote[i] for vote in votes]
        for i, name in enumerate(["treeids", "nodeids", "ids"])
    }


def _machine(classes, **attributes):
    counts, pairs = [2, 3, 1, 2][:classes], classes * (classes - 1) // 2
    return ml(
        "SVMClassifier", "x", "label y", classlabels_ints=[9, 4, 7, 1][:classes], vectors_per_class=counts,
        support_vectors=floats(1, 3 * sum(counts)), coefficients=floats(2, (classes - 1) * sum(counts)),
        rho=floats(3, pairs), kernel_params=[0.3, 0.5, 3.0], **attributes,
    )  # fmt: skip


def _classifier(targets, low=-1.0, **attributes):
    return ml("TreeEnsembleClassifier", "x", "label y", **forest("class", targets, low), **attributes)


def _node(name, inputs, outputs, **attributes):
    return helper.make_node(name, inputs.split(), outputs.split(), **attributes)


FRUIT = ["fig", "açaí", ""]
WORDS = {"x": np.array([["açaí", "kiwi"], ["", "fig"], ["lime", "lime"]], object)}
INTEGERS = {"x": np.array([[3, 0, -2], [7, 3, 3]])}
GAPS = table(with_gaps=True)
_REGRESSION = {"coefficients": floats(1, 4), "support_vectors": floats(2, 12), "n_supports": 4, "rho": [0.1]}

# name: (nodes, feeds)
ML_CASES = {
    **{
        f"regression trees, {how}": (
            [
                ml(
                    "TreeEnsembleRegressor",
                    n_targets=3,
                    aggregate_function=how,
                    base_values=[1.0, 2.0, 3.0],
                    **forest("target", [0, 1, 2]),
                )
            ],
            GAPS,
        )
        for how in ("SUM", "AVERAGE", "MIN", "MAX")
    },
    **{
        f"three classes, {how}": (
            [_classifier([0, 1, 2], classlabels_strings=FRUIT, post_transform=how)],
            GAPS,
        )
        for how in ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
    },
    "a class without votes": (
        [_classifier([0, 2], 0, classlabels_strings=FRUIT, post_transform="SOFTMAX_ZERO")],
        GAPS,
    ),
    "trees on doubles": ([_classifier([0, 1, 2], classlabels_int64s=[4, 2, 9])], table(np.float64, True)),
    "trees on integers": ([_classifier([0, 1, 2], classlabels_int64s=[4, 2, 9])], table(np.int64)),
    "two classes by chances": ([_classifier([0], 0, classlabels_int64s=[5, 7])], GAPS),
    "two classes by margins": ([_classifier([0], classlabels_int64s=[5, 7])], GAPS),
    "two classes by the second's margin": ([_classifier([1], classlabels_int64s=[5, 7])], GAPS),
    "two classes by odds": (
        [
            _classifier([0], classlabels_strings=FRUIT[:2], post_transform="LOGISTIC", base_values=[0.1]),
            ml("ZipMap", "y", "z", classlabels_strings=FRUIT[:2]),
        ],
        GAPS,
    ),
    "linear classifier": (
        [
            ml(
                "LinearClassifier",
                "x",
                "label y",
                classlabels_ints=[3, 1, 2],
                coefficients=floats(1, 9),
                intercepts=floats(2, 3),
                post_transform="SOFTMAX",
            ),
            ml("ZipMap", "y", "z", classlabels_int64s=[3, 1, 2]),
        ],
        table(),
    ),
    **{
        f"one linear score, {how}": (
            [
                ml(
                    "LinearClassifier",
                    "x",
                    "label y",
                    classlabels_strings=FRUIT[:2],
                    coefficients=floats(1, 3),
                    intercepts=[0.1],
                    post_transform=how,
                )
            ],
            table(),
        )
        for how in ("NONE", "LOGISTIC")
    },
    "linear regressor": ([ml("LinearRegressor", targets=2, coefficients=floats(1, 6))], table()),
    **{
        f"machine, {how}": ([_machine(4, kernel_type=how)], table())
        for how in ("LINEAR", "POLY", "RBF", "SIGMOID")
    },
    "machine of two classes": ([_machine(2, kernel_type="POLY")], table()),
    "machine with chances": (
        [_machine(4, kernel_type="RBF", prob_a=floats(4, 6), prob_b=floats(5, 6))],
        table(),
    ),
    "two classes with chances": ([_machine(2, kernel_type="RBF", prob_a=[-2.0], prob_b=[0.2])], table()),
    "machine without vectors": (
        [
            ml(
                "SVMClassifier",
                "x",
                "label y",
                classlabels_ints=[3, 1, 2],
                coefficients=floats(1, 9),
                rho=[0.5],
                kernel_params=[0.0] * 3,
            )
        ],
        table(),
    ),
    "regression machine": (
        [ml("SVMRegressor", kernel_type="RBF", kernel_params=[0.3, 0.0, 0.0], **_REGRESSION)],
        table(),
    ),
    "one class": ([ml("SVMRegressor", one_class=1, kernel_params=[0.0] * 3, **_REGRESSION)], table()),
    **{
        f"normalizer, {how}": ([ml("Normalizer", norm=how)], {"x": np.float32([[-4, 2], [0, 0], [-1, -2]])})
        for how in ("MAX", "L1", "L2")
    },
    "scaler": ([ml("Scaler", offset=floats(1, 3), scale=floats(2, 3))], INTEGERS),
    "imputer": ([ml("Imputer", imputed_value_floats=floats(1, 3), replaced_value_float=np.nan)], GAPS),
    "imputer of integers": ([ml("Imputer", imputed_value_int64s=[9], replaced_value_int64=3)], INTEGERS),
    "binarizer": ([ml("Binarizer", threshold=0.5)], table()),
    "feature vectorizer": ([ml("FeatureVectorizer", "x x", inputdimensions=[2, 4])], INTEGERS),
    "one-hot strings": ([ml("OneHotEncoder", cats_strings=FRUIT)], WORDS),
    "one-hot floats": ([ml("OneHotEncoder", cats_int64s=[1, 0, -1])], table()),
    "strings to floats": ([ml("LabelEncoder", keys_strings=FRUIT, values_floats=floats(1, 3))], WORDS),
    "integers to strings": ([ml("LabelEncoder", keys_int64s=[7, -2, 0], values_strings=FRUIT)], INTEGERS),
    "category mapper": (
        [
            ml(
                "CategoryMapper",
                *names,
                cats_strings=FRUIT,
                cats_int64s=[5, 2, 8],
                default_int64=3,
                default_string="?",
            )
            for names in ("xy", "yz")
        ],
        WORDS,
    ),
    "strings that the model does not know": (
        [
            _node("Constant", "", "gap", value_strings=["", "fig"]),
            _node("Split", "x", "left right", axis=1, num_outputs=2),
            _node("Equal", "left right", "same"),
            _node("Equal", "x gap", "is_gap"),
            _node("Where", "is_gap left x", "filled"),
            _node("Concat", "filled right", "joined", axis=1),
            _node("Transpose", "joined", "y"),
        ],
        WORDS,
    ),
    "counts of words": (
        [
            _node(
                "TfIdfVectorizer",
                "x",
                "y",
                mode="TF",
                min_gram_length=1,
                max_gram_length=2,
                max_skip_count=0,
                ngram_counts=[0, 2],
                ngram_indexes=[0, 1, 2],
                pool_strings=["lime", "fig", "açaí", "kiwi"],
            )
        ],
        WORDS,
    ),
    "dictionary of floats": (
        [ml("DictVectorizer", string_vocabulary=FRUIT)],
        {"x": {"": 0.1, "kiwi": 2.0, "fig": 3.0}},
    ),
    "dense map": (
        [ml("CastMap", cast_to="TO_FLOAT", map_form="DENSE", max_map=1)],
        {"x": {5: 0.5, 1: 2.5, 3: 1.0}},
    ),
    "sparse map": (
        [ml("CastMap", cast_to="TO_INT64", map_form="SPARSE", max_map=7)],
        {"x": {5: 3.5, 1: 2.5}},
    ),
}

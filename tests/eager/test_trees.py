"""Decision trees, against a plain walk in Python."""

import operator
import pickle

import numpy as np
import pytest

import tensorlib as tl

COMPARE = {"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt}
# 0.1 is no float32, and 1e300 is beyond them all.
NUMBERS = [-np.inf, -1e300, -1.0, -0.0, 0.0, 1e-45, 0.1, 0.5, 1e300, np.inf, np.nan]
STUMP = {
    "roots": [0], "features": [1], "tests": ["<"], "thresholds": [0.5], "if_true": [~0], "if_false": [~1],
    "votes": [(0, 0, 1.0), (1, 0, 2.0)], "leaf_count": 2, "target_count": 1,
}  # fmt: skip


def random_forest(rng, count=60, leaves=30):
    def children():
        return [
            int(rng.integers(i + 1, count))
            if i < count - 1 and rng.random() < 0.7
            else ~int(rng.integers(leaves))
            for i in range(count)
        ]

    return {
        "roots": rng.integers(-3, 12, 11).tolist(),
        "features": rng.integers(4, size=count).tolist(),
        "tests": rng.choice([*COMPARE, "in"], count).tolist(),
        "thresholds": rng.choice(NUMBERS, count).tolist(),
        "if_true": children(),
        "if_false": children(),
        "nan_passes": rng.integers(2, size=count).tolist(),
        "members": {i: rng.choice(NUMBERS, i % 6).tolist() for i in range(count)},
        "votes": rng.integers([0, 0, -9], [leaves, 3, 9], (40, 3)).tolist(),
        "leaf_count": leaves,
        "target_count": 3,
    }


def walked(forest, row, reduce):
    votes = [[] for _ in range(forest["target_count"])]
    for node in forest["roots"]:
        while node >= 0:
            x, test = row[forest["features"][node]], forest["tests"][node]
            passes = (
                x in forest["members"][node] if test == "in" else COMPARE[test](x, forest["thresholds"][node])
            )
            node = forest["if_true" if (forest["nan_passes"][node] if x != x else passes) else "if_false"][
                node
            ]
        for leaf, target, weight in forest["votes"]:
            votes[target] += [weight] * (leaf == ~node)
    return [reduce(each or [0]) for each in votes]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("reduce", [sum, min, max])
@pytest.mark.parametrize("seed", range(3))
def test_every_test_is_exact_at_its_threshold_and_at_nan(seed, reduce, dtype):
    rng = np.random.default_rng(seed)
    forest = random_forest(rng)
    with np.errstate(over="ignore"):
        x = rng.choice(NUMBERS, (5, 70)).astype(dtype).T
    want = [walked(forest, row, reduce) for row in x.tolist()]
    trees = tl.DecisionTrees(**forest)
    for count in 0, 1, 3, 70:
        scores = tl.tree_scores(tl.from_numpy(x)[:count], trees, reduce.__name__)
        assert scores.dtype is (tl.float64 if dtype is np.float64 else tl.float32)
        assert scores.tolist() == want[:count]


def test_scores_depend_on_neither_threads_nor_recording_nor_pickling():
    rng = np.random.default_rng(0)
    forest = random_forest(rng)
    forest["votes"] = [(leaf, target, rng.normal()) for leaf, target, _ in forest["votes"]]
    x, trees = tl.from_numpy(rng.normal(size=(3001, 4))), tl.DecisionTrees(**forest)
    with tl.num_threads(1):
        want = tl.tree_scores(x, trees)
    recorded = tl.record(lambda rows: tl.tree_scores(rows, pickle.loads(pickle.dumps(trees))))
    with tl.num_threads(3):
        assert all(tl.equal(recorded(x), want) for _ in range(4))
    assert not recorded.obstacles


@pytest.mark.parametrize(
    "change, message",
    [
        ({"if_true": [0]}, "leads back to itself"),
        ({"if_false": [~2]}, "children must be from -2 to 0, not -3"),
        ({"roots": [1]}, "roots"),
        ({"features": [-1]}, "features"),
        ({"features": [0.5]}, "not 0.5"),
        ({"tests": ["=="]}, "a test is one of"),
        ({"tests": ["in"]}, "no members"),
        ({"thresholds": []}, "each of 1 branches"),
        ({"votes": [(2, 0, 1.0)]}, "leaves of votes"),
        ({"votes": [(0, 1, 1.0)]}, "targets of votes"),
        ({"votes": [(0, 0, np.nan)]}, "NaN"),
        ({"target_count": 0}, "targets"),
    ],
)
def test_malformed_trees_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        tl.DecisionTrees(**STUMP | change)


@pytest.mark.parametrize("shape", [(3, 1), (2,)])
def test_rows_must_hold_the_features(shape):
    with pytest.raises(RuntimeError, match="rows of 2 features"):
        tl.tree_scores(tl.zeros(shape), tl.DecisionTrees(**STUMP))

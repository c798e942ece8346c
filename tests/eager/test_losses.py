"""Losses against their definitions in float64."""

import numpy as np
import pytest

import tensorlib as tl
from tensorlib import nn
from tensorlib.nn import functional as F

RANDOM = np.random.default_rng(0)
LOGITS = (8 * RANDOM.normal(size=(4, 1000))).astype(np.float16)
LOGS = LOGITS - np.log(np.exp(LOGITS.astype(float)).sum(1, keepdims=True))
LABELS, WEIGHT = np.array([5, -100, 999, 0]), RANDOM.uniform(0.5, 2, 1000).astype(np.float32)
P, Q = RANDOM.uniform(0.01, 0.99, (2, 3, 5))


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
def test_cross_entropy_of_halves_is_rounded_once(weight, smoothing):
    shares, counted = np.ones(1000) if weight is None else weight, LABELS != -100
    targets = (np.eye(1000)[LABELS] * (1 - smoothing) + smoothing / 1000) * counted[:, None]
    losses = -(targets * shares * LOGS).sum(1)
    expected = {"none": losses, "sum": losses.sum(), "mean": losses.sum() / shares[LABELS][counted].sum()}
    weight = None if weight is None else tl.tensor(weight)
    for reduction, want in expected.items():
        loss = nn.CrossEntropyLoss(weight, reduction=reduction, label_smoothing=smoothing)
        got = loss(tl.tensor(LOGITS), tl.tensor(LABELS))
        assert got.dtype is tl.float16
        np.testing.assert_allclose(got, want, rtol=5e-4)
    got = F.cross_entropy(tl.tensor(LOGITS), tl.tensor(targets), weight, reduction="none")
    np.testing.assert_allclose(got, losses, rtol=5e-4)


def test_an_ignored_row_may_hold_anything():
    logits = tl.tensor([[0.0, 0.0], [tl.nan, -tl.inf]])
    assert F.cross_entropy(logits, tl.tensor([1, -100])).item() == pytest.approx(np.log(2))


@pytest.mark.parametrize(
    ("error", "message", "labels"),
    [(IndexError, "label -1", [0, -1]), (ValueError, "do not fit", [0]), (RuntimeError, "int64", [0.0, 1.0])],
)
def test_bad_labels(error, message, labels):
    with pytest.raises(error, match=message):
        F.cross_entropy(tl.ones(2, 3), tl.tensor(labels))


@pytest.mark.parametrize(
    ("loss", "x", "want"),
    [
        (nn.MSELoss(), P, ((P - Q) ** 2).mean()),
        (nn.L1Loss(reduction="none"), P, abs(P - Q)),
        (nn.SmoothL1Loss(beta=0.25), Q + 0.1, 0.02),
        (nn.HuberLoss(delta=2), Q + 3, 4),
        (nn.BCELoss(), P, -(Q * np.log(P) + (1 - Q) * np.log(1 - P)).mean()),
        (
            nn.BCEWithLogitsLoss(pos_weight=tl.tensor(3.0)),
            np.log(P / (1 - P)),
            -(3 * Q * np.log(P) + (1 - Q) * np.log(1 - P)).mean(),
        ),
        (nn.KLDivLoss(reduction="batchmean"), np.log(P), (Q * np.log(Q / P)).sum() / 3),
    ],
)
def test_pointwise_losses(loss, x, want):
    np.testing.assert_allclose(loss(tl.tensor(x), tl.tensor(Q)), want, rtol=1e-9)


def test_gumbel_softmax_draws_in_proportion():
    tl.manual_seed(0)
    drawn = F.gumbel_softmax(tl.tensor([0.1, 0.2, 0.7]).log().expand(20_000, 3), hard=True)
    assert drawn.mean(0).tolist() == pytest.approx([0.1, 0.2, 0.7], abs=0.015)

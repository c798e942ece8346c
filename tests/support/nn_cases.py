"""Operands in many memory orders, and float64 references, for the tests of tensorlib.nn."""

import itertools

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

import tensorlib as tl

quick = settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
floats = st.sampled_from(["float16", "float32"])
all_floats = st.sampled_from(["float16", "float32", "float64"])
RELATIVE = {"float16": 2.0**-11, "float32": 1e-6, "float64": 1e-12}


def normal(shape, dtype, seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


@st.composite
def operands(draw, shape, dtype):
    """A tensor in some memory order, perhaps with gaps, and its values in float64."""
    values, rank = normal(shape, dtype, draw(st.integers(0, 999))), len(shape)
    usual = [tuple(range(rank)), (0, *range(2, rank), 1)[:rank]]
    order = draw(st.sampled_from(usual) | st.permutations(range(rank)))
    step = draw(st.sampled_from([1, 1, 2]))
    stored = np.repeat(values.transpose(order), step, -1).copy()[..., ::step]
    return tl.from_numpy(stored.transpose(np.argsort(order))), values.astype(np.float64)


def sizes(rank, low, high):
    return st.tuples(*[st.integers(low, high)] * rank)


def assert_rounded_once(got, want, dtype, noise=4e-6):
    """Within half a step of `dtype`, plus the noise of computing in float32."""
    assert (got.dtype.name, got.shape) == (dtype, want.shape)
    scale = np.abs(want).max(where=np.isfinite(want), initial=1)
    atol = scale * (1e-12 if dtype == "float64" else noise)
    np.testing.assert_allclose(got.numpy().astype(np.float64), want, RELATIVE[dtype], atol)


def windows(x, kernel, stride, pads, dilation, fill):
    """[batch, channels, *output, taps] of a padded [batch, channels, *spatial]."""
    padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    spans = [step * (size - 1) + 1 for step, size in zip(dilation, kernel, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(2, x.ndim)))
    view = view[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]
    return view.reshape(*view.shape[: x.ndim], int(np.prod(kernel)))


def convolve(x, weight, stride, pads, dilation, groups):
    taps = windows(x, weight.shape[2:], stride, pads, dilation, 0)
    pairs = zip(
        np.split(taps, groups, 1), np.split(weight.reshape(*weight.shape[:2], -1), groups), strict=True
    )
    return np.concatenate([np.einsum("nc...t,fct->nf...", *pair) for pair in pairs], 1)


def convolve_transposed(x, weight, stride, padding, extra, dilation, groups):
    spatial, kernel = np.array(x.shape[2:]), np.array(weight.shape[2:])
    full = (spatial - 1) * stride + (kernel - 1) * dilation + 1 + extra
    result = np.zeros((len(x), weight.shape[1] * groups, *full))
    for tap in itertools.product(*map(range, kernel)):
        starts = np.multiply(tap, dilation)
        pairs = zip(np.split(x, groups, 1), np.split(weight[(..., *tap)], groups), strict=True)
        term = np.concatenate([np.einsum("nc...,cf->nf...", *pair) for pair in pairs], 1)
        result[(..., *map(slice, starts, starts + (spatial - 1) * stride + 1, stride))] += term
    return result[(..., *map(slice, padding, full - padding))]


def softmax(scores):
    """A row with nothing to attend to gives zeros."""
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


def attend(q, k, v, mask=0.0, scale=None):
    k, v = (np.repeat(each, q.shape[-3] // each.shape[-3], -3) for each in (k, v))
    return softmax(q @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5) + mask) @ v


def causal_mask(queries, keys, offset=0):
    return np.where(np.tri(queries, keys, offset, bool), 0, -np.inf)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def rotate(x, cos, sin):
    first, second = np.split(x, 2, -1)
    return x * cos + np.concatenate([-second, first], -1) * sin

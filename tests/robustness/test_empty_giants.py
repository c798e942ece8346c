"""A tensor with no elements costs nothing, however large its other dimensions."""

import numpy as np
from support.graphs import graph, run

import tensorlib as tl


def test_unique_slices_of_an_empty_tensor():
    text = """(float[] x) => (float[] y, int64[] first, int64[] inverse, int64[] counts) {
        y, first, inverse, counts = Unique<axis=1>(x) }"""
    y, *others = run(graph(text), x=np.zeros((1 << 34, 3, 0), np.float32))
    assert y.shape == (1 << 34, 1, 0)
    assert [each.tolist() for each in others] == [[0], [0, 0, 0], [3]]
    assert tl.unique(tl.zeros(1 << 34, 3, 0), dim=1).shape == y.shape

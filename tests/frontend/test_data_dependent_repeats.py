"""Kernels that read positions or lengths from data stay right when a recorded run gets new data."""

import numpy as np
import onnx
import onnxruntime
from support.repeats import RUNS

import onnx_frontend

MODEL = """<ir_version: 9, opset_import: ["": 18]>
g (float[6,4] x, int64[6,4] i, int64[5,2] j, int32[4] n) => (float[] y, int64[] kept, float[] h)
<int64[4] pads = {1,2,2,1}, int64[1] k = {3}, int64 axis = {0}, int64[1] zero = {0}, int64[1] two = {2},
 float[1] half = {0.5}, float[1,3,1] w = {0.5,-1,1}, int64[3] boxes_shape = {1,6,4}> {
    sums = ScatterElements<reduction="add">(x, i, x)  taken = GatherElements(sums, i)
    running = CumSum(taken, axis)  padded = Pad<mode="reflect">(running, pads)  lower = Trilu<upper=0>(padded)
    picked = GatherND(lower, j)  y, places = TopK(picked, k)
    boxes = Reshape(x, boxes_shape)  by_class = Transpose(x)  scores = Unsqueeze(by_class, zero)
    kept = NonMaxSuppression(boxes, scores, k, half, half)
    steps = Unsqueeze(x, two)  h = GRU<hidden_size=1, direction="reverse">(steps, w, w, , n) }"""


def test_new_data_in_every_run():
    model, rng = onnx.parser.parse_model(MODEL).SerializeToString(), np.random.default_rng(0)
    ours, theirs = onnx_frontend.InferenceSession(model), onnxruntime.InferenceSession(model)
    for _ in range(2 * RUNS):
        feeds = {
            "x": rng.standard_normal((6, 4), np.float32),
            "i": rng.integers(-6, 6, (6, 4)),
            "j": rng.integers(-7, 7, (5, 2)),
            "n": rng.integers(1, 7, 4, np.int32),
        }
        for got, want in zip(ours.run(None, feeds), theirs.run(None, feeds), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5, strict=True)

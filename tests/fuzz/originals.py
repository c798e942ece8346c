"""The valid models that mutants start from, each with its feeds."""

import sys
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx.parser
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.ml_models import ML_CASES, ml_model  # noqa: E402

_MAX_BYTES, _MAX_NODES = 50_000, 60  # so that each mutant is cheap

_TRANSFORMER = """(int64[B, S] ids, T[B, 1, 1, S] mask) => (T[] y) {
    x = Gather(table, ids)
    mean = ReduceMean<axes = [-1]>(x)  centred = Sub(x, mean)  square = Mul(centred, centred)
    variance = ReduceMean<axes = [-1]>(square)  safe = Add(variance, tiny)  spread = Sqrt(safe)
    unit = Div(centred, spread)  scaled = Mul(unit, gain)  normed = Add(scaled, bias)
    sizes = Shape(x)  front = Slice(sizes, zero, two)  split = Concat<axis = 0>(front, heads)
    q0 = MatMul(normed, wq)  q1 = Add(q0, bias)  q2 = Reshape(q1, split)
    q = Transpose<perm = [0, 2, 1, 3]>(q2)
    k0 = MatMul(normed, wk)  k1 = Reshape(k0, split)  k = Transpose<perm = [0, 2, 3, 1]>(k1)
    v0 = MatMul(normed, wv)  v1 = Reshape(v0, split)  v = Transpose<perm = [0, 2, 1, 3]>(v1)
    s0 = MatMul(q, k)  s1 = Mul(s0, half)  s2 = Add(s1, mask)  p = Softmax<axis = -1>(s2)
    a0 = MatMul(p, v)  a1 = Transpose<perm = [0, 2, 1, 3]>(a0)  a = Reshape(a1, sizes)
    o = MatMul(a, wo)  r = Add(o, x)  n = LayerNormalization<axis = -1>(r, gain, bias)
    h = MatMul(n, up)  g0 = Div(h, root)  g1 = Erf(g0)  g2 = Add(g1, one)  g3 = Mul(h, g2)  y = Mul(g3, half)
}"""
_CNN = """(T[B, 3, 12, 12] x) => (T[] y, T[] big) {
    c = Conv<pads = [1, 1, 1, 1], strides = [1, 1], kernel_shape = [3, 3]>(x, stem, bias)
    n = BatchNormalization<epsilon = 0.001>(c, gain, bias, bias, variance)  r = Relu(n)
    d = Conv<group = 16, pads = [1, 1, 1, 1], dilations = [1, 1], strides = [1, 1]>(r, depthwise)
    w = Conv<pads = [1, 1, 1, 1], group = 1>(d, full, bias)  s = Add(w, r)  h = HardSwish(s)
    m = MaxPool<kernel_shape = [2, 2], strides = [2, 2], pads = [0, 0, 0, 0], ceil_mode = 0>(h)
    a = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1>(m)
    big = ConvTranspose<strides = [2, 2], output_padding = [1, 1], pads = [1, 1, 1, 1]>(a, full)
    g = GlobalAveragePool(a)  f = Flatten<axis = 1>(g)  y = Gemm<transB = 1, alpha = 1.0>(f, head, bias)
}"""
_DECODER = """(T[1, S, 32] x, T[1, 1, P, 16] keys, T[1, 1, P, 16] values, int32[1] last, int32 total)
    => (T[] y, T[] new_keys, T[] new_values) {
    n = SimplifiedLayerNormalization<axis = -1, epsilon = 0.00001>(x, gain)
    qkv = com.microsoft.MatMulNBits<K = 32, N = 64, bits = 4, block_size = 32, accuracy_level = 4>(
        n, nibbles, scales)
    a, new_keys, new_values = com.microsoft.GroupQueryAttention<
        num_heads = 2, kv_num_heads = 1, do_rotary = 1>(
        qkv, "", "", keys, values, last, total, cos, sin)
    s = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 0.00001>(a, x, gain)
    u = com.microsoft.MatMulNBits<K = 32, N = 64, bits = 4, block_size = 32>(s, nibbles, scales, zeros)
    y = com.microsoft.QuickGelu<alpha = 1.0>(u)
}"""
_ENCODER = """(T[B, S, 16] x, int32[B] lengths, int64[B, S] places) => (T[] y) {
    a = com.microsoft.Attention<num_heads = 2, unidirectional = 0>(x, wqkv, bqkv, lengths)
    s = com.microsoft.SkipLayerNormalization<epsilon = 0.00001>(a, x, gain, bias)
    r = com.microsoft.RotaryEmbedding<interleaved = 0, num_heads = 2>(s, places, cos, sin)
    m = com.microsoft.MultiHeadAttention<num_heads = 2>(r, r, s)
    f = com.microsoft.FusedMatMul<transB = 1, alpha = 0.5>(m, wo)
    g = com.microsoft.BiasGelu(f, bias)  y = com.microsoft.FastGelu(g, bias)
}"""
_QUANTIZED = """(T[S, 16] x) => (float[] y) {
    wide = Cast<to = 1>(x)  q, scale, zero = DynamicQuantizeLinear(wide)
    product = MatMulInteger(q, levels, zero, offsets)  real = Cast<to = 1>(product)
    both = Mul(scale, steps)  scaled = Mul(real, both)
    y = com.microsoft.DynamicQuantizeMatMul(scaled, levels, steps, offsets)
}"""
_FUNCTIONS = """(T[S, 16] x) => (T[] y, T[] all) {
    y, all = Loop<body = step (int64 i, bool go, T[] a) => (bool more, T[] b, T[] each) {
        more = Identity(go)  is_early = Less(i, two)
        b = If<then_branch = yes () => (T[] c) { c = mine.Layer<slope = 0.1>(a, w) },
               else_branch = no () => (T[] d) { d = Softmax<axis = 1>(a) }>(is_early)
        each = ReduceMax<axes = [0]>(b)
    }>(three, "", x)
}
<domain: "mine", opset_import: ["": 17]> Layer<slope>(a, w) => (b) {
    product = MatMul(a, w)  b = LeakyRelu<alpha: float = @slope>(product)
}"""


def _written_models(dtype):
    generator = np.random.default_rng(0)

    def floats(*shape):
        return generator.uniform(0.1, 0.5, shape).astype(dtype)

    def integers(element, limit, *shape):
        return generator.integers(0, limit, shape).astype(element)

    def model(name, text, feeds, **constants):
        text = text.replace("T[", "float16[" if dtype is np.float16 else "float[")
        imports = '["": 17, "com.microsoft": 1, "mine": 1]'
        proto = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> g {text}")
        used = {key: value for key, value in (shared | constants).items() if key in constants or key in text}
        proto.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in used.items())
        return f"{name} in {dtype.__name__}", proto.SerializeToString(), feeds

    shared = {name: floats(16, 16) for name in ("wq", "wk", "wv", "wo")} | {
        "gain": floats(16),
        "bias": floats(16),
    }
    return [
        model(
            "transformer", _TRANSFORMER, {"ids": integers(np.int64, 9, 2, 5), "mask": floats(2, 1, 1, 5)},
            table=floats(9, 16), up=floats(16, 24), zero=[0], two=[2], heads=[2, 8],
            tiny=dtype(1e-3), half=dtype(0.5), one=dtype(1), root=dtype(2**0.5),
        ),
        model(
            "CNN", _CNN, {"x": floats(1, 3, 12, 12)}, stem=floats(16, 3, 3, 3), variance=floats(16),
            depthwise=floats(16, 1, 3, 3), full=floats(16, 16, 3, 3) / 9, head=floats(16, 16),
        ),
        model(
            "decoder", _DECODER,
            {"x": floats(1, 3, 32), "keys": floats(1, 1, 2, 16), "values": floats(1, 1, 2, 16),
             "last": np.array([4], np.int32), "total": np.array(5, np.int32)},
            gain=floats(32), nibbles=integers(np.uint8, 256, 64, 1, 16), scales=floats(64) / 9,
            zeros=integers(np.uint8, 16, 64), cos=floats(8, 8), sin=floats(8, 8),
        ),
        model(
            "encoder", _ENCODER,
            {"x": floats(2, 5, 16), "lengths": np.array([5, 3], np.int32),
             "places": integers(np.int64, 8, 2, 5)},
            wqkv=floats(16, 48), bqkv=floats(48), cos=floats(8, 4), sin=floats(8, 4),
        ),
        model(
            "quantized", _QUANTIZED, {"x": floats(7, 16)}, levels=integers(np.int8, 127, 16, 16),
            offsets=integers(np.int8, 3, 16), steps=floats(16).astype(np.float32),
        ),
        model("functions", _FUNCTIONS, {"x": floats(3, 16)}, w=floats(16, 16), two=2, three=3),
    ]  # fmt: skip


def written_models():
    """(name, model as bytes, feeds) for small networks that reach the fusions and the packed kernels."""
    return _written_models(np.float16) + _written_models(np.float32)


def _plain(value):
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def node_test_families():
    """ONNX's node tests and our classical models, by operator, so that one with hundreds crowds out none."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = load_model_tests(kind="node")
    families = defaultdict(list)
    for test in sorted(tests, key=lambda test: test.name):
        graph, values = test.model.graph, list(map(_plain, test.data_sets[0][0]))
        if len(graph.node) <= _MAX_NODES and sum(getattr(each, "nbytes", 0) for each in values) <= _MAX_BYTES:
            feeds = {declared.name: value for declared, value in zip(graph.input, values, strict=False)}
            family = graph.node[0].op_type if len(graph.node) == 1 else f"{len(graph.node) // 4} nodes"
            families[family].append((test.name, test.model.SerializeToString(), feeds))
    for name, (nodes, feeds) in ML_CASES.items():
        if not isinstance(feeds["x"], dict):
            families[nodes[0].op_type].append((name, ml_model(nodes, feeds).SerializeToString(), feeds))
    return list(families.values())

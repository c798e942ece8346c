"""Graphs with the steps that they fuse into, and near misses with what they must not become, and why."""

import numpy as np
from support.typed_graphs import Case, halves

X = {"x": halves(0, (2, 8, 8))}
ROW = {"w": halves(1, 8), "b": halves(2, 8)}
DENSE = {"w": halves(3, (8, 6), 0.4), "b": halves(4, 6), "s": halves(5, 6, 0.1, 1)}
IMAGE = {"x": halves(6, (2, 3, 6, 6))}
FILTERS = {"w": halves(7, (4, 3, 3, 3), 0.3), "b": halves(8, 4), "c": halves(9, (4, 1, 1))}
STATISTICS = {"gain": halves(10, 4), "mean": halves(11, 4), "variance": np.abs(halves(12, 4)) + 1}
HIDDEN = np.triu(np.ones((5, 5), bool), 1)
QKV = {name: halves(seed, (2, 4, 5, 8)) for seed, name in enumerate("qkv")}
MASKS = {"mask": np.where(HIDDEN, -np.inf, 0), "bias": halves(13, (4, 5, 5)), "hidden": HIDDEN}
ANGLES = {"cos": halves(14, (8, 8)), "sin": halves(15, (8, 8))}

RMS = "p = Pow(x, 2.); m = ReduceMean<axes=[-1]>(p); e = Add(m, 1.e-5); r = Sqrt(e); n = Div(x, r)"
LAYER = "u = ReduceMean<axes=[-1]>(x); d = Sub(x, u);" + RMS.replace("(x", "(d")
AFFINE = "; g = Mul(n, w); y = Add(g, b)"
ERF = "a = Div(x, 1.4142135); e = Erf(a); p = Add(e, 1.); m = Mul(x, p); y = Mul(m, 0.5)"
TANH = """c = Pow(x, 3.); k = Mul(c, 0.044715); s = Add(x, k); a = Mul(s, 0.7978846); t = Tanh(a)
    p = Add(t, 1.); h = Mul(x, 0.5); y = Mul(h, p)"""
SCORES = "t = Transpose<perm=[0,1,3,2]>(k); p = MatMul(q, t); s = Mul(p, 0.25);"
WEIGH = "; w = Softmax<axis=-1>(m); y = MatMul(w, v)"
ROTARY = """low = Slice(x, zero, four, last); high = Slice(x, four, eight, last); n = Neg(high)
    r = Concat<axis=-1>(n, low); a = Mul(x, cos); b = Mul(r, sin); y = Add(a, b)"""
BOUNDS = {"zero": [0], "four": [4], "eight": [8], "last": [-1]}


def attention(body, outputs="y", **masks):
    return Case(body, QKV, outputs, **MASKS | masks)


def grouped(axis):
    repeat = "{0}1 = Unsqueeze({0}0, axis); {0}2 = Expand({0}1, wide); {0} = Reshape({0}2, full);"
    feeds = {"q": QKV["q"], "k0": QKV["k"][:, :2].copy(), "v0": QKV["v"][:, :2].copy()}
    body = repeat.format("k") + repeat.format("v") + SCORES + "m = Add(s, mask)" + WEIGH
    return Case(body, feeds, **MASKS, axis=[axis], wide=[2, 2, 2, 5, 8], full=[2, 4, 5, 8])


def padded(pads, mode="constant"):
    return Case(
        f'p = Pad<mode="{mode}">(x, pads); y = Conv<pads=[1,0,0,1]>(p, w, b)', IMAGE, pads=pads, **FILTERS
    )


def by_groups(split, back, outputs="y"):
    body = "g = Reshape(x, split); n = InstanceNormalization<epsilon=0.01>(g, w, b); y = Reshape(n, back)"
    vectors = {"w": halves(1, split[1]), "b": halves(2, split[1])}
    return Case(body, {"x": halves(0, (2, 6, 4, 3))}, outputs, split=split, back=back, **vectors)


FUSED = {
    "group norm": (by_groups([0, 3, -1], [2, 6, 4, 3]), "GroupNormalization"),
    "rms norm": (Case(RMS + "; y = Mul(w, n)", X, **ROW), "RMSNorm"),
    "rms norm by reciprocal": (
        Case(RMS.replace("n = Div(x, r)", "i = Reciprocal(r); y = Mul(i, x)"), X),
        "RMSNorm",
    ),
    "rms norm by powers": (Case(RMS.replace("Sqrt(e); n = Div", "Pow(e, -0.5); y = Mul"), X), "RMSNorm"),
    "rms norm as half exports write it": (
        Case(
            "f = Wide(x);" + RMS.replace("(x", "(f").replace("-5", "-5f") + "; h = Back(n); y = Mul(w, h)",
            X,
            **ROW,
        ),
        "RMSNorm",
    ),
    "layer norm": (Case(LAYER + AFFINE, X, **ROW), "LayerNorm"),
    "layer norm by a product": (
        Case(LAYER.replace("Pow(d, 2.)", "Mul(d, d)") + AFFINE, X, **ROW),
        "LayerNorm",
    ),
    "layer norm of two axes": (Case(LAYER.replace("[-1]", "[1,2]"), X, "n"), "LayerNorm"),
    "layer norm of channels": (Case(LAYER.replace("[-1]", "[1]"), X, "n"), "Transpose LayerNorm Transpose"),
    "weight after the bias": (Case(LAYER + "; g = Add(n, b); y = Mul(g, w)", X, **ROW), "LayerNorm Mul"),
    "weight of another axis": (Case(RMS + "; y = Mul(n, w)", X, w=halves(1, (8, 1))), "RMSNorm Formula"),
    "gelu": (Case(ERF, X), "Gelu"),
    "gelu halved first": (
        Case(ERF.replace("Mul(x, p); y = Mul(m, 0.5)", "Mul(0.5, x); y = Mul(p, m)"), X),
        "Gelu",
    ),
    "tanh gelu": (Case(TANH, X), "Gelu"),
    "tanh gelu by products": (
        Case(TANH.replace("c = Pow(x, 3.)", "q = Mul(x, x); c = Mul(q, x)"), X),
        "Gelu",
    ),
    "silu": (Case("s = Sigmoid(x); y = Mul(x, s)", X), "Silu"),
    "hard swish": (Case("s = HardSigmoid<alpha=0.16666667, beta=0.5>(x); y = Mul(s, x)", X), "HardSwish"),
    "rotary": (Case(ROTARY, X | ANGLES, **BOUNDS), "Rotary"),
    "rotary by a split": (
        Case("low, high = Split<axis=-1>(x);" + ROTARY.split(";", 2)[2], X | ANGLES),
        "Rotary",
    ),
    "attention": (attention(SCORES + "m = Identity(s)" + WEIGH), "ScaledAttention"),
    "attention with scaled operands": (
        attention(
            "a = Mul(q, 0.5); t = Transpose<perm=[0,1,3,2]>(k); b = Div(t, 2.); m = MatMul(a, b)" + WEIGH
        ),
        "ScaledAttention",
    ),
    "attention with a mask": (attention(SCORES + "m = Add(mask, s)" + WEIGH), "ScaledAttention"),
    "attention with two masks": (
        attention(SCORES + "a = Add(s, bias); m = Add(a, mask)" + WEIGH),
        "Formula ScaledAttention",
    ),
    "attention with a masked fill": (
        attention(SCORES + "m = Where(hidden, -inf, s)" + WEIGH),
        "Not ScaledAttention",
    ),
    "attention with a row masked whole": (
        attention(SCORES + "m = Add(s, mask)" + WEIGH, mask=np.where(np.tri(5, k=-1), 0, -np.inf)),
        "ScaledAttention",
    ),
    "attention with a guard against NaN": (
        attention(
            SCORES + "m = Add(s, mask); w = Softmax(m); n = IsNaN(w); z = Where(n, 0., w); y = MatMul(z, v)",
            mask=np.where(np.tri(5, k=-1), 0, -np.inf),
        ),
        "ScaledAttention",
    ),
    "attention with grouped heads": (grouped(2), "ScaledAttention"),
    "attention with tiled heads": (grouped(1), "Views Views ScaledAttention"),
    "attention with one key under a wider mask": (
        Case(SCORES + "m = Add(s, bias)" + WEIGH, QKV | {"k": halves(1, (2, 4, 1, 8))}, **MASKS),
        "BroadcastKeys ScaledAttention",
    ),
    "linear": (Case("p = MatMul(x, w); a = Add(p, b); m = Mul(a, s); y = Relu(m)", X, **DENSE), "Linear"),
    "linear with a residual": (
        Case("p = MatMul(x, w); a = Add(b, p); y = Add(x, a)", X, **ROW | {"w": halves(3, (8, 8))}),
        "Linear",
    ),
    "linear with gelu": (
        Case("p0 = MatMul(x0, w); x = Add(p0, b);" + ERF, {"x0": X["x"]}, **DENSE),
        "Linear",
    ),
    "linear with a clip": (
        Case("p = MatMul(x, w); q = Div(p, 4.); y = Clip(q, 0., 1.)", X, **DENSE),
        "Linear",
    ),
    "division that an activation blurs": (
        Case("p = MatMul(x, w); q = Div(p, s); y = Tanh(q)", X, **DENSE),
        "Linear",
    ),
    "division that shows": (Case("p = MatMul(x, w); y = Div(p, 3.)", X, **DENSE), "Linear Div"),
    "bias after the activation": (
        Case("p = MatMul(x, w); r = Relu(p); y = Add(r, b)", X, **DENSE),
        "Linear Add",
    ),
    "scale along the rows": (
        Case("p = MatMul(x, w); y = Mul(p, s)", X, w=halves(3, (8, 8)), s=halves(5, (8, 1))),
        "Linear Mul",
    ),
    "product that escapes": (Case("p = MatMul(x, w); y = Add(p, b)", X, "y p", **DENSE), "Linear Add"),
    "merged linears": (
        Case("p = MatMul(x, w); y = Add(p, b); z = MatMul(x, u)", X, "y z", u=halves(16, (8, 3)), **DENSE),
        "Linear Split",
    ),
    "convolution": (
        Case(
            "p = Conv(x, w, b); a = Add(p, c);"
            "n = BatchNormalization(a, gain, b, mean, variance); y = LeakyRelu(n)",
            IMAGE,
            **FILTERS,
            **STATISTICS,
        ),
        "Conv",
    ),
    "convolution with a residual": (
        Case(
            "p = Conv(x, w); a = Add(p, r); y = Relu(a)", IMAGE | {"r": halves(17, (2, 4, 4, 4))}, **FILTERS
        ),
        "Conv",
    ),
    "bias along the width": (Case("p = Conv(x, w); y = Add(p, b)", IMAGE, **FILTERS), "Conv Add"),
    "zero padding": (padded([0, 0, 1, 2, 0, 0, 0, 1]), "Conv"),
    "padding of the batch": (padded([1, 0, 1, 2, 0, 0, 0, 1]), "Pad Conv"),
    "padding by reflection": (padded([0, 0, 1, 2, 0, 0, 0, 1], "reflect"), "Pad Conv"),
    "elementwise run": (
        Case("a = Mul(x, w); t = Tanh(a); c = Greater(x, b); y = Where(c, t, a)", X, **ROW),
        "Formula",
    ),
    "elementwise value that escapes": (
        Case("a = Mul(x, w); t = Tanh(a); y = Sub(t, x)", X, "y a", **ROW),
        "Mul Formula",
    ),
    "small operand computed once": (Case("e = Exp(w); y = Mul(x, e)", X | ROW), "Exp Formula"),
    "equal nodes": (Case("a = Softmax(x); b = Softmax(x); y = Add(a, b)", X), "Softmax Add"),
    "transposes that cancel": (
        Case("a = Transpose<perm=[1,2,0]>(x); b = Transpose<perm=[2,0,1]>(a); y = Relu(b)", X),
        "Relu",
    ),
    "reshapes that cancel": (
        Case(
            "a = Flatten(x); b = Unsqueeze(a, zero); c = Reshape(b, s); y = Relu(c)", X, s=[2, 8, 8], zero=[0]
        ),
        "Relu",
    ),
    "views of everything": (
        Case(
            "a = Slice(x, zero, eight, last); b = Expand(a, eight); c = Concat<axis=0>(b); y = Relu(c)",
            X,
            **BOUNDS,
        ),
        "Relu",
    ),
    "transpose of merged heads": (
        Case(
            "a = Reshape(k, s); t = Transpose<perm=[0,2,1]>(a); y = Reshape(t, u)",
            QKV,
            s=[-1, 5, 8],
            u=[2, 4, 8, 5],
        ),
        "Transpose",
    ),
}


SQUARE = {"x": X["x"][0]}
NEAR_MISSES = {
    "groups that cut channels": (by_groups([2, 4, -1], [2, 6, 4, 3]), "GroupNormalization", ""),
    "groups that span images": (by_groups([1, 3, -1], [2, 6, 4, 3]), "GroupNormalization", ""),
    "groups that end in another shape": (by_groups([2, 3, -1], [2, 4, 6, 3]), "GroupNormalization", ""),
    "groups that escape": (
        by_groups([2, 3, -1], [2, 6, 4, 3], "y n"),
        "GroupNormalization",
        "used elsewhere",
    ),
    "mean without keepdims": (
        Case(LAYER.replace("[-1]", "[-1], keepdims=0"), SQUARE, "n"),
        "LayerNorm RMSNorm",
        "keepdims=0",
    ),
    "variance that escapes": (Case(RMS, X, "n m"), "RMSNorm", "'m' is used elsewhere"),
    "mean that escapes": (Case(LAYER, X, "n u"), "LayerNorm", ""),
    "means of different axes": (Case(LAYER.replace("[-1]", "[1]", 1), X, "n"), "LayerNorm", ""),
    "fourth power": (Case(RMS.replace("2.", "4."), X, "n"), "RMSNorm", ""),
    "epsilon that adds dimensions": (
        Case(RMS.replace("1.e-5", "eps"), X, "n", eps=np.full((1, 1, 1, 1), 0.5)),
        "RMSNorm",
        "",
    ),
    "norm of another value": (
        Case(RMS.replace("Div(x", "Div(z"), X | {"z": halves(20, (2, 8, 8))}, "n"),
        "RMSNorm",
        "",
    ),
    "gelu with another slope": (
        Case(ERF.replace("1.4142135", "1.421875"), X),
        "Gelu",
        "constants are not those of Gelu",
    ),
    "gelu with another cube": (
        Case(TANH.replace("0.044715", "0.046875"), X),
        "Gelu",
        "constants are not those of Gelu",
    ),
    "gelu that is not halved": (Case(ERF.replace("0.5", "0.75"), X), "Gelu", ""),
    "quick gelu": (
        Case("a = Mul(x, 1.75); s = Sigmoid(a); y = Mul(x, s)", X),
        "Silu",
        "constants are not those of Silu",
    ),
    "gate that escapes": (Case("s = Sigmoid(x); y = Mul(x, s)", X, "y s"), "Silu", ""),
    "default hard sigmoid": (Case("s = HardSigmoid(x); y = Mul(x, s)", X), "HardSwish", ""),
    "rotation the other way": (
        Case(ROTARY.replace("(n, low)", "(low, n)"), X | ANGLES, **BOUNDS),
        "Rotary",
        "",
    ),
    "unequal halves": (Case(ROTARY, X | ANGLES, **BOUNDS | {"four": [3]}), "Rotary", ""),
    "softmax over the queries": (
        attention(SCORES + "w = Softmax<axis=2>(s); y = MatMul(w, v)"),
        "ScaledAttention",
        "not over the last axis",
    ),
    "weights that escape": (
        attention(SCORES + "m = Add(s, mask)" + WEIGH, "y w"),
        "ScaledAttention",
        "'w' is used elsewhere",
    ),
    "mild filler": (
        attention(SCORES + "m = Where(hidden, -2., s)" + WEIGH),
        "ScaledAttention",
        "a score could rival",
    ),
    "filler that a mask rivals": (
        attention(
            SCORES + "a = Add(s, mask); m = Where(hidden, -65504., a)" + WEIGH,
            mask=np.full((5, 5), -np.inf),
            hidden=np.eye(5, dtype=bool),
        ),
        "ScaledAttention",
        "a score could rival",
    ),
    "scale after the mask": (
        attention(SCORES + "a = Add(s, bias); m = Mul(a, 0.5)" + WEIGH),
        "ScaledAttention",
        "",
    ),
}

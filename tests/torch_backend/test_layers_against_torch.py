"""Layers with the real PyTorch's weights give its results."""

import numpy as np
import pytest

import tensorlib as tl

torch = pytest.importorskip("torch")

X = np.random.default_rng(0).normal(size=(3, 2, 4)).astype(np.float32)
PADDING = np.array([[False, False, False], [False, True, True]])


def leaves(result):
    return [leaf for each in result for leaf in leaves(each)] if isinstance(result, tuple) else [result]


def plain(layer, x, lib):
    return layer(x)


def attending(layer, x, lib):
    return layer(x, x, x, key_padding_mask=lib.tensor(PADDING), attn_mask=lib.ones(3, 3).triu(1).bool())


def as_function(layer, x, lib):
    weights = layer.in_proj_weight, layer.in_proj_bias, None, None, False, 0.0, *layer.out_proj.parameters()
    return lib.nn.functional.multi_head_attention_forward(x[:1], x, x, 4, 2, *weights)


def packed(layer, x, lib):
    output, state = layer(lib.nn.utils.rnn.pack_padded_sequence(x, [1, 3], enforce_sorted=False))
    return output.data, state


def padded_by_hand(layer, x, lib):
    return lib.nn.functional.pad(x, layer._reversed_padding_repeated_twice)


CASES = {
    "RNN": (lambda nn: nn.RNN(4, 3, 2, "relu", bidirectional=True), packed),
    "RNNCell": (lambda nn: nn.RNNCell(4, 3), lambda layer, x, lib: layer(x[0], x[1, :, :3])),
    "projecting LSTM": (lambda nn: nn.LSTM(4, 5, 2, bidirectional=True, proj_size=2), packed),
    "extra keys": (lambda nn: nn.MultiheadAttention(4, 2, add_bias_kv=True, add_zero_attn=True), attending),
    "attention as a function": (lambda nn: nn.MultiheadAttention(4, 2), as_function),
    "spectral norm": (lambda nn: nn.utils.parametrizations.spectral_norm(nn.ConvTranspose1d(2, 3, 2)), plain),
    "same padding": (lambda nn: nn.Conv1d(2, 2, 4, padding="same"), padded_by_hand),
    "SyncBatchNorm": (lambda nn: nn.SyncBatchNorm(2, 0.5, 0.1, True, True, None), plain),
    "no bias": (lambda nn: nn.GroupNorm(1, 2, bias=False), plain),
    "CosineSimilarity": (lambda nn: nn.CosineSimilarity(2), lambda layer, x, lib: layer(x, x + 1)),
    "stride": (lambda nn: nn.MaxPool2d(2), lambda layer, x, lib: x * layer.stride),
    "upsampling": (lambda nn: nn.UpsamplingBilinear2d(scale_factor=2), lambda layer, x, lib: layer(x[None])),
    "3d padding": (
        lambda nn: nn.Sequential(nn.ReflectionPad3d(1), nn.ReplicationPad3d(1), nn.ConstantPad3d(1, 2.0)),
        lambda layer, x, lib: layer(x[None]),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_layer(case):
    build, call = CASES[case]
    torch.manual_seed(0)
    ours, theirs = build(tl.nn).eval(), build(torch.nn).eval()
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
        ours.load_state_dict(theirs.state_dict())
        wanted = leaves(call(theirs, torch.tensor(X), torch))
    for got, want in zip(leaves(call(ours, tl.tensor(X), tl)), wanted, strict=True):
        np.testing.assert_allclose(got.numpy(), want.numpy(), atol=1e-5, strict=True)

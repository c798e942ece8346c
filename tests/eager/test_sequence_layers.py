"""Transformers against their definition, and packed sequences against each sequence alone."""

import numpy as np
import pytest

import tensorlib as tl
from tensorlib import nn
from tensorlib.nn.utils import rnn


@pytest.fixture(autouse=True)
def seeded():
    tl.manual_seed(0)


def decoder_layer64(weights, x, memory, norm_first):
    def linear(name, x):
        return x @ weights[f"{name}weight"].T + weights[f"{name}bias"]

    def norm(number, x):
        unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return unit * weights[f"norm{number}.weight"] + weights[f"norm{number}.bias"]

    def attend(name, x, source, mask):
        q, k, v = (
            linear(f"{name}.in_proj_", each).reshape(len(each), 3, 2, -1)[:, part].swapaxes(0, 1)
            for part, each in enumerate((x, source, source))
        )
        scores = np.exp(q @ k.mT / np.sqrt(q.shape[-1])) * mask
        return linear(f"{name}.out_proj.", np.hstack(scores / scores.sum(-1, keepdims=True) @ v))

    blocks = [
        lambda x: attend("self_attn", x, x, np.tri(len(x))),
        lambda x: attend("multihead_attn", x, memory, 1),
        lambda x: linear("linear2.", linear("linear1.", x).clip(0)),
    ]
    for number, block in enumerate(blocks, 1):
        x = x + block(norm(number, x)) if norm_first else norm(number, x + block(x))
    return x


@pytest.mark.parametrize("norm_first", [False, True])
def test_a_decoder_layer_follows_its_definition(norm_first):
    layer = nn.TransformerDecoderLayer(8, 2, 16, norm_first=norm_first).eval()
    weights = {key: x.add_(tl.randn_like(x) / 10).double().numpy() for key, x in layer.state_dict().items()}
    x, memory = tl.randn(5, 8), tl.randn(7, 8)
    got = layer(x, memory, tgt_mask=nn.Transformer.generate_square_subsequent_mask(5))
    np.testing.assert_allclose(
        got, decoder_layer64(weights, x.numpy(), memory.numpy(), norm_first), atol=1e-5
    )


def test_a_half_transformer_ignores_padding_and_the_future():
    model = nn.Transformer(8, 2, 2, 2, 16, activation="gelu", batch_first=True).eval()
    source, target, padding = tl.randn(1, 7, 8), tl.randn(1, 5, 8), tl.arange(7)[None] >= 4
    want = model(source[:, :4], target[:, :3], tgt_is_causal=True)
    masks = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding, "tgt_is_causal": True}
    got = model.half()(source.half(), target.half(), **masks)
    assert got.dtype is tl.float16 and tl.allclose(got[:, :3].float(), want, atol=2e-2)
    assert not tl.equal(*(layer.linear1.weight for layer in model.encoder.layers))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_packed_sequences_run_as_each_does_alone(kind):
    layer, sequences = kind(4, 5, 2, bidirectional=True), [tl.randn(n, 4) for n in (2, 6, 4, 2)]
    start = tl.randn(2, 4, 4, 5)

    def run(x, start):
        output, state = layer(x, start.unbind() if kind is nn.LSTM else start[0])
        return output, tl.stack(state) if kind is nn.LSTM else state

    packed, state = run(rnn.pack_sequence(sequences, enforce_sorted=False), start)
    for number, got in enumerate(rnn.unpack_sequence(packed)):
        want, last = run(sequences[number], start[:, :, number])
        assert tl.allclose(got, want, atol=1e-6) and tl.allclose(state[..., number, :], last, atol=1e-6)


def test_padding_and_packing():
    padded = rnn.pad_sequence([tl.tensor([1, 2, 3]), tl.tensor([4])], batch_first=True, padding_value=-1)
    packed = rnn.pack_padded_sequence(padded, [3, 1], batch_first=True)
    assert (packed.data.tolist(), packed.batch_sizes.tolist()) == ([1, 4, 2, 3], [2, 1, 1])
    again, lengths = rnn.pad_packed_sequence(packed, True, total_length=4)
    assert (again.tolist(), lengths.tolist()) == ([[1, 2, 3, 0], [4, 0, 0, 0]], [3, 1])
    assert rnn.pad_sequence([tl.ones(2), tl.ones(1)], padding_side="left").tolist() == [[1, 0], [1, 1]]
    for lengths, message in ([1, 3], "enforce_sorted"), ([4, 1], "from 1 to 3"), ([3], "each sequence"):
        with pytest.raises(RuntimeError, match=message):
            rnn.pack_padded_sequence(padded, lengths, batch_first=True)

import copy
import pickle

import numpy as np
import pytest
from support.nn_cases import assert_rounded_once, attend, causal_mask, convolve, normal, sigmoid

import tensorlib as tl
from tensorlib import nn
from tensorlib.nn import functional as F


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 4)
        self.body = nn.Sequential(nn.LayerNorm(4), nn.GELU("tanh"), nn.Dropout(0.1))
        self.head = nn.Linear(4, 5, bias=False)
        self.head.weight = self.table.weight
        self.register_buffer("steps", tl.tensor(3))
        self.register_buffer("scale", tl.ones(1), persistent=False)

    def forward(self, tokens):
        return self.head(self.body(self.table(tokens))) * self.scale


def values_of(module):
    return {name: tensor.tolist() for name, tensor in module.state_dict().items()}


def arrays_of(module):
    return {name: tensor.numpy().astype(float) for name, tensor in module.state_dict().items()}


def test_names():
    model = Tied()
    assert list(model.state_dict()) == [
        "steps",
        "table.weight",
        "body.0.weight",
        "body.0.bias",
        "head.weight",
    ]
    assert list(dict(model.named_parameters())) == ["table.weight", "body.0.weight", "body.0.bias"]
    assert list(dict(model.named_buffers())) == ["steps", "scale"]
    assert "  (body): Sequential(\n    (0): LayerNorm(normalized_shape=(4,)" in repr(model)
    del model.head
    assert list(dict(model.named_children())) == ["table", "body"]
    with pytest.raises(TypeError, match="must be a Parameter"):
        model.table.weight = tl.ones(5, 4)


def test_half_keeps_ties_integers_and_earlier_views():
    model = Tied().eval()
    earlier, want = np.asarray(model.head.weight), model.head.weight.tolist()
    model.half().to("cpu")
    assert model.head.weight is model.table.weight
    assert (model(tl.tensor([1])).dtype, model.steps.dtype) == (tl.float16, tl.int64)
    tl.zeros(5, 4)  # would take the memory if it had been released
    assert earlier.tolist() == want


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies(clone):
    model, tokens = Tied().eval(), tl.tensor([0, 4])
    twin = clone(model)
    assert twin(tokens).tolist() == model(tokens).tolist()
    assert twin.head.weight is twin.table.weight is next(twin.parameters())
    assert twin.head.weight.data_ptr() != model.head.weight.data_ptr()
    assert b"_modules." not in pickle.dumps(model)


def test_loading_copies_or_assigns():
    source, model = Tied().half(), Tied()
    model.load_state_dict(source.state_dict())
    assert (values_of(model), model.head.weight.dtype) == (values_of(source), tl.float32)
    model.load_state_dict(source.state_dict(), assign=True)
    assert model.head.weight.data_ptr() == source.head.weight.data_ptr()
    assert model.load_state_dict({"extra": tl.ones(1)}, strict=False).unexpected_keys == ["extra"]


def test_loading_a_modules_own_tensors_swapped():
    norm = nn.LayerNorm(2)
    norm.load_state_dict({"weight": norm.bias, "bias": norm.weight})
    assert values_of(norm) == {"weight": [0, 0], "bias": [1, 1]}


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({}, "Missing.*'bias'"),
        ({"bias": tl.ones(3)}, "size mismatch for bias"),
        ({"bias": 1}, "not a Tensor"),
    ],
)
def test_a_failed_load_changes_nothing(state, message):
    layer = nn.Linear(2, 2)
    before = values_of(layer)
    with pytest.raises(RuntimeError, match=message):
        layer.load_state_dict({"weight": tl.ones(2, 2), **state})
    assert values_of(layer) == before


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(2)])
def test_training_is_refused(layer):
    with pytest.raises(NotImplementedError, match=r"eval\(\)"):
        layer(tl.zeros(3, 2))
    assert layer.eval()(tl.zeros(1, 2)).tolist() == [[0, 0]]


def test_containers():
    layers = nn.ModuleList([nn.ReLU(), nn.Tanh()]).insert(1, nn.SiLU())
    del layers[0]
    assert [(name, type(layer)) for name, layer in layers.named_children()] == [
        ("0", nn.SiLU),
        ("1", nn.Tanh),
    ]
    assert nn.Sequential(*layers)[1:](tl.tensor(99.0)).item() == 1
    assert list(nn.ModuleDict({"a": nn.PReLU()}).state_dict()) == ["a.weight"]
    assert list(nn.ParameterList([tl.ones(1)]).state_dict()) == ["0"]


def test_layers_pass_their_settings_on():
    x = tl.from_numpy(normal((2, 4, 5, 5), "float32"))
    for layer, want in [
        (nn.MaxPool2d(2, 2, 0, 1, False, True), F.max_pool2d(x, 2, ceil_mode=True)),
        (nn.Flatten(), x.flatten(1)),
        (nn.Softmax(dim=1), x.softmax(1)),
        (nn.Upsample(scale_factor=2, mode="bilinear"), F.interpolate(x, 10, mode="bilinear")),
        (nn.ReflectionPad2d(1), F.pad(x, [1] * 4, "reflect")),
        (nn.GroupNorm(2, 4), F.group_norm(x, 2)),
        (nn.InstanceNorm2d(4), F.instance_norm(x)),
        (nn.RMSNorm(5), F.rms_norm(x, [5])),
    ]:
        assert layer(x).tolist() == want.tolist()
    assert nn.ConvTranspose2d(4, 6, 3, 2)(x, output_size=(12, 11)).shape == (2, 6, 12, 11)


def test_convolution_with_a_padding_mode():
    layer, values = nn.Conv1d(4, 2, 4, padding="same", padding_mode="circular"), normal((1, 4, 6), "float32")
    weights, wrapped = arrays_of(layer), np.pad(values, [(0, 0), (0, 0), (1, 2)], "wrap")
    want = convolve(wrapped, weights["weight"], [1], [(0, 0)], [1], 1) + weights["bias"][:, None]
    assert_rounded_once(layer(tl.from_numpy(values)), want, "float32")


def test_multihead_attention():
    layer, values = nn.MultiheadAttention(6, 2, batch_first=True), normal((2, 4, 6), "float32")
    nn.init.normal_(layer.in_proj_bias)
    weights, x, hidden = arrays_of(layer), tl.from_numpy(values), np.arange(4) > np.array([[2], [3]])
    projected = values @ weights["in_proj_weight"].T + weights["in_proj_bias"]
    q, k, v = projected.reshape(2, 4, 3, 2, 3).transpose(2, 0, 3, 1, 4)
    mask = causal_mask(4, 4) + np.where(hidden, -np.inf, 0)[:, None, None]
    output, scores = layer(x, x, x.clone(), tl.from_numpy(hidden), is_causal=True)
    merged = attend(q, k, v, mask).transpose(0, 2, 1, 3).reshape(2, 4, 6)
    assert_rounded_once(output, merged @ weights["out_proj.weight"].T, "float32")
    assert_rounded_once(scores, attend(q, k, np.tile(np.eye(4), (2, 1, 1)), mask).mean(1), "float32")


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers_round_once(kind):
    layer, values = kind(3, 4, num_layers=2, bidirectional=True).half(), normal((9, 2, 3), "float16")
    weights = arrays_of(layer)

    def scan(sequence, suffix):
        h = c = np.zeros((2, 4))
        for x in sequence:
            a, b = (
                np.split(
                    vector @ weights[f"weight_{name}{suffix}"].T + weights[f"bias_{name}{suffix}"],
                    4 if kind is nn.LSTM else 3,
                    1,
                )
                for vector, name in ((x, "ih"), (h, "hh"))
            )
            first, second = sigmoid(a[0] + b[0]), sigmoid(a[1] + b[1])
            if kind is nn.LSTM:
                c = second * c + first * np.tanh(a[2] + b[2])
                h = sigmoid(a[3] + b[3]) * np.tanh(c)
            else:
                h = (1 - second) * np.tanh(a[2] + first * b[2]) + second * h
            yield h

    want = values.astype(float)
    for name in ("_l0", "_l1"):
        want = np.concatenate([list(scan(want, name)), list(scan(want[::-1], f"{name}_reverse"))[::-1]], -1)
    output, state = layer(tl.from_numpy(values))
    assert_rounded_once(output, want, "float16")
    assert_rounded_once((state[0] if kind is nn.LSTM else state)[-1], want[0, :, 4:], "float16")


def test_initial_values_have_the_stated_spread():
    weight, generator = tl.empty(200, 50), tl.Generator().manual_seed(0)
    assert nn.init.kaiming_normal_(weight, generator=generator).std().item() == pytest.approx(0.2, 0.05)
    assert nn.init.xavier_uniform_(weight, generator=generator).var().item() == pytest.approx(1 / 125, 0.05)

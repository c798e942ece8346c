"""Numbers and settings in unusual forms give the right answer or a clear error."""

import math

import numpy as np
import pytest

import tensorlib as tl
from tensorlib import nn
from tensorlib.nn import functional as F

PRECISE = 1 + 2**-40
IMAGE = tl.arange(16.0).reshape(1, 1, 4, 4)


@pytest.mark.parametrize(
    "call",
    [
        lambda number: IMAGE.unsqueeze(number),
        lambda number: IMAGE.softmax(number),
        lambda number: IMAGE.transpose(number, 3),
        lambda number: F.layer_norm(IMAGE, (4,), eps=number),
        lambda number: F.scaled_dot_product_attention(*[IMAGE] * 3, is_causal=True, causal_offset=number),
    ],
)
def test_a_setting_follows_the_tensor_that_holds_it(call):
    setting = tl.tensor(1)
    for value in 1, 2, 1:
        assert call(setting.fill_(value)).tolist() == call(value).tolist()
    with pytest.raises(TypeError, match="one (number|element)"):
        call(tl.tensor([1, 2]))


def test_window_sizes_follow_the_tensor_that_holds_them():
    size = tl.tensor(2)
    assert F.avg_pool2d(IMAGE, size).shape == (1, 1, 2, 2)
    size += 2
    assert F.avg_pool2d(IMAGE, size).item() == 7.5


class Foreign:
    def __init__(self):
        self.values = np.array([PRECISE])

    def __array__(self, dtype=None, copy=None):
        return self.values


@pytest.mark.parametrize(
    "data",
    [Foreign(), [Foreign()], [1, np.float64(PRECISE)], [tl.ones(()), tl.tensor(PRECISE, dtype=tl.float64)]],
)
def test_float64_anywhere_in_the_data_keeps_its_precision(data):
    assert tl.tensor(data).flatten()[-1].item() == PRECISE


def test_a_foreign_array_is_copied_by_tensor_and_shared_by_as_tensor():
    source = Foreign()
    tl.tensor(source).zero_()
    assert source.values[0] == PRECISE
    tl.as_tensor(source).zero_()
    assert source.values[0] == 0


@pytest.mark.parametrize(
    "call",
    [
        lambda: tl.tensor([2**63]),
        lambda: tl.tensor([2**63, -1]),
        lambda: tl.arange(2**62, 2**63 + 5, 2**62),
        lambda: F.hardtanh(tl.ones(1, dtype=tl.int8), -1000, 1000),
        lambda: F.threshold(tl.ones(1, dtype=tl.int8), 1000, 0),
        lambda: F.threshold(tl.ones(1, dtype=tl.int8), 0, 1000),
        lambda: F.pad(tl.ones(1, dtype=tl.uint8), (1, 0), value=-1),
        lambda: tl.ones(1).half().index_fill(0, tl.tensor([0]), 1e9),
        lambda: tl.ones(1).half().scatter(0, tl.tensor([0]), 1e9),
    ],
)
def test_a_number_that_does_not_fit_is_refused(call):
    with pytest.raises(RuntimeError, match="overflow|fit|cannot hold"):
        call()


@pytest.mark.parametrize("key", [0, [0]])
def test_assignment_rounds_a_large_number_to_infinity(key):
    x = tl.zeros(2).half()
    x[key] = 1e9
    assert x.tolist() == [math.inf, 0]


def test_padding_rounds_a_large_number_to_infinity():
    assert F.pad(tl.ones(1).half(), (1, 0), value=-1e9).tolist() == [-math.inf, 1]


def test_searchsorted_takes_a_number_as_a_comparison_does():
    assert tl.searchsorted(tl.tensor([1.0, 2.0]), np.float32(1.5)).item() == 1
    assert tl.searchsorted(tl.tensor([1, 2]), np.float32(1.5)).item() == 1
    assert tl.searchsorted(tl.tensor([0.1, 2.0]), 0.1, right=True).item() == 1


def test_alpha_does_not_promote_bool():
    result = tl.add(tl.tensor([False, False]), tl.tensor([True, False]), alpha=2)
    assert (result.dtype, result.tolist()) == (tl.bool, [True, False])


def test_the_median_of_everything_honours_out():
    out = tl.zeros(())
    assert tl.median(tl.tensor([3.0, 1.0, 2.0]), out=out) is out and out.item() == 2


def test_max_pool_points_at_the_last_nan_or_the_first_maximum():
    x = tl.tensor([[math.nan, 1, math.nan, 5, 5, 0]])
    assert F.max_pool1d(x, 3, return_indices=True)[1].tolist() == [[2, 3]]


def test_another_librarys_dtype_is_not_taken_for_a_device():
    with pytest.raises(TypeError, match="neither a tensorlib dtype"):
        IMAGE.to(np.float16)


def test_layers_take_the_settings_that_pytorchs_do():
    assert nn.ConstantPad1d((1, 0), 3.0)(tl.ones(1, 1)).tolist() == [[3, 1]]
    assert nn.Embedding(3, 2, padding_idx=-1).padding_idx == 2
    with pytest.raises(TypeError):
        nn.ZeroPad1d(1, 3.0)
    with pytest.raises(ValueError, match="fan_avg"):
        nn.init.kaiming_normal_(tl.ones(2, 2), mode="fan_avg")
    with pytest.raises(ValueError, match="convex"):
        nn.init.calculate_gain("convex")


@pytest.mark.parametrize("is_packed", [False, True])
def test_convolution_names_a_wrong_argument(is_packed):
    x, weight = tl.ones(1, 2, 5, 5), tl.ones(3, 2, 3, 3)
    weight = tl.pack_conv_weight(weight) if is_packed else weight
    with pytest.raises(TypeError, match=r"conv2d\(\) got an unexpected keyword argument 'strides'"):
        tl.conv2d(x, weight, strides=2)
    with pytest.raises(TypeError, match="conv2d: expected a Tensor, got list"):
        tl.conv2d(x, weight, [1, 2, 3])
    with pytest.raises(RuntimeError, match="conv1d: expected an input of 2 or 3 dimensions"):
        tl.conv1d(x, weight)
    assert tl.conv2d(x, weight, stride=[2, 2], padding=[[0, 0], [0, 0]]).tolist() == [[[[18] * 2] * 2] * 3]


def test_an_activation_may_hold_numpy_numbers():
    x, activation = tl.full((2, 1), -2.0), ("leaky_relu", np.float64(0.5))
    result = tl.nn.functional.linear(x, tl.ones(3, 1), residual=x, activation=activation)
    assert result.tolist() == [[-2] * 3] * 2


def test_tensordot_refuses_a_third_list():
    with pytest.raises(RuntimeError, match="two lists"):
        tl.tensordot(tl.ones(2), tl.ones(2), ([0], [0], [0]))


def test_a_tensor_stands_for_one_of_several_dimensions():
    assert IMAGE.movedim(tl.tensor(3), tl.tensor(0)).shape == (4, 1, 1, 4)
    assert tl.equal(F.layer_norm(IMAGE, tl.tensor(4)), F.layer_norm(IMAGE, 4))


@pytest.mark.parametrize(
    "call",
    [
        lambda n: tl.empty(5).normal_(n(1.0), n(2.0)),
        lambda n: tl.empty(5).uniform_(n(1.0), n(2.0)),
        lambda n: tl.empty(5).random_(n(1), n(9)),
        lambda n: tl.randint(n(1), n(9), (5,)),
        lambda n: tl.randperm(n(5)),
        lambda n: tl.stack([tl.rand(2), tl.rand(2)], n(1)),
        lambda n: tl.rand(6).unflatten(n(0), (2, 3)),
    ],
)
def test_an_array_of_no_dimensions_stands_for_its_number(call):
    tl.manual_seed(0)
    want = call(lambda number: number)
    tl.manual_seed(0)
    assert tl.equal(call(np.array), want)

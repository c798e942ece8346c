"""Results that the launch point and the reductions give for meta and complex tensors."""

import pytest

import tensorlib as tl


def test_kernels_give_meta_results_for_meta_operands():
    with tl.device("meta"):
        rates = 1 / 10000 ** (tl.arange(0, 8, 2).float() / 8)
        table = (tl.ones(3, 1) * rates).cos().mul_(2).half().softmax(-1)
    assert table.is_meta and (table.shape, table.dtype) == ((3, 4), tl.float16)
    for call in table.numpy, table.tolist, lambda: tl.ones(4).add_(rates):
        with pytest.raises(RuntimeError, match="no data"):
            call()


def test_sums_of_complex_numbers():
    z = tl.tensor([1 + 2j, 3 - 1j])
    assert (z.sum().item(), z.mean().item(), z.prod().item()) == (4 + 1j, 2 + 0.5j, 5 + 5j)


def test_tables_that_constructors_join_and_repeat_stay_on_the_meta_device():
    with tl.device("meta"):
        table = tl.stack([tl.arange(3)] * 2).repeat(2, 1).flip(0)
    assert table.is_meta and table.shape == (4, 3)


@pytest.mark.parametrize(
    "call",
    [
        lambda: 10000 ** -(tl.arange(4, dtype=tl.float64) / 4)[:, None].sin() * tl.ones(3),
        lambda: (2 ** tl.arange(4)).sign() + (tl.ones(2, 1).double() > 0),
        lambda: tl.ones(2, 3).double().mul_(2).mean(0, keepdim=True),
        lambda: tl.ones(2, 3, dtype=tl.int32).prod(1),
        lambda: tl.cat([tl.ones(2, 3)] * 40, 1),
        lambda: tl.nn.Conv2d(3, 4, 3, 2).half()(tl.ones(2, 3, 9, 7).half()),
        lambda: tl.nn.ConvTranspose1d(4, 6, 3, 2, 1, 1, groups=2)(tl.ones(4, 5)),
    ],
)
def test_meta_results_have_the_shapes_and_dtypes_of_real_ones(call):
    real = call()
    with tl.device("meta"), tl.detect_overflow():
        got = call()
    assert got.is_meta and (got.shape, got.dtype) == (real.shape, real.dtype)


def test_a_real_tensor_cannot_take_meta_values():
    with pytest.raises(RuntimeError, match="no data"):
        tl.ones(2).double().add_(tl.ones(2, device="meta").double())


def test_an_empty_vector_joins_complex_tensors():
    assert tl.cat([tl.tensor([]), tl.tensor([[1j]])]).tolist() == [[1j]]

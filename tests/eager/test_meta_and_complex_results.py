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

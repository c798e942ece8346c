"""`torch.compile(backend="tensorlib")` against eager PyTorch. `.ci/torch` runs these."""

import copy
import gc
import importlib
import sys
import warnings
import weakref

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")

from onnx_frontend._torch import binding, compiled, exporting  # noqa: E402

nn, F = torch.nn, torch.nn.functional
HALF = {"dtype": "float16"}


@pytest.fixture(autouse=True)
def inference():
    """A fallback that a test does not expect is an error."""
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", "tensorlib")
        yield


def watch(monkeypatch, owner, name):
    """Weak references to the objects that the method is called on, once for each call."""
    calls, original = [], getattr(owner, name)

    def method(self, *arguments):
        calls.append(weakref.ref(self))
        return original(self, *arguments)

    monkeypatch.setattr(owner, name, method)
    return calls


@pytest.fixture
def exports(monkeypatch):
    return watch(monkeypatch, exporting.Export, "__init__")


@pytest.fixture
def sessions(monkeypatch):
    return watch(monkeypatch, binding.Binding, "__init__")


@pytest.fixture
def checks(monkeypatch):
    return watch(monkeypatch, compiled.CompiledGraph, "_checked_call")


def ours(model, options=HALF, **settings):
    return torch.compile(model, backend="tensorlib", options=options, **settings)


def close(got, want, tolerance=3e-3):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert (got.double() - want.double()).norm() <= tolerance * want.double().norm()


def mlp(width=32):
    return nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, 8)).eval()


def falls_back(cause, run):
    """Calls `run` twice, and expects one warning."""
    with pytest.warns(RuntimeWarning, match=f"tensorlib leaves a graph to PyTorch: .*{cause}") as caught:
        results = run(), run()
    assert sum("tensorlib" in str(each.message) for each in caught) == 1
    return results


def test_a_float32_module_runs_in_half_only_when_asked(checks):
    model, x = mlp(), torch.randn(5, 32)
    close(ours(model, None)(x), model(x), 1e-6)
    half = ours(model)
    first = half(x)
    close(first, model(x))
    assert (first - model(x)).norm() > 1e-5 * first.norm()
    later = [half(x) for _ in range(5)]
    half(-x)
    assert all(torch.equal(each, first) for each in later) and len(checks) == 2


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 3e-3), (torch.bfloat16, 2e-2)])
def test_a_narrow_module_runs_as_it_is(dtype, tolerance):
    model, x = mlp(), torch.randn(5, 32)
    want = model(x).to(dtype)
    close(ours(model.to(dtype), None)(x.to(dtype)), want, tolerance)


def test_further_sizes_cost_no_export(exports, sessions, checks):
    layers = nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(2)
    model = nn.Sequential(*layers).eval()
    fast = ours(model)
    for batch, side in (2, 16), (3, 21), (5, 30), (4, 13), (2, 16):
        x = torch.rand(batch, 3, side, side + 2)
        close(fast(x), model(x))
    assert len(exports) == len(sessions) == len(checks) == 2
    close(fast(x := torch.rand(17, 3, 20, 22)), model(x))  # dynamo captures it again
    assert len(exports) == 2


def test_python_numbers_may_change(exports):
    def function(x, count, factor):
        return F.layer_norm(x[:count], [3], eps=factor / 8 if count > 99 else 0.5) * factor + count

    fast, x = ours(function, None, dynamic=True), torch.randn(9, 3)
    for count, factor in (4, 2.5), (6, -0.3), (3, 7.25):
        close(fast(x, count, factor), function(x, count, factor), 1e-6)
    assert len(exports) == 1
    for count in -3, 0, 1, 20:
        close(fast(x, count, 2.0), function(x, count, 2.0), 1e-6)


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fast_path_of_a_transformer_layer(norm_first):
    activation = "gelu" if norm_first else "relu"
    model = nn.TransformerEncoderLayer(16, 2, 32, 0.1, activation, batch_first=True, norm_first=norm_first)
    fast = ours(model.eval(), dynamic=True)
    for batch, length in (3, 5), (2, 9):
        x, padding = (
            torch.randn(batch, length, 16),
            torch.arange(length) >= length - torch.arange(batch)[:, None],
        )
        masks = {"src_key_padding_mask": padding} if norm_first else {"src_mask": torch.eye(length).bool()}
        close(fast(x, **masks), model(x, **masks))


def test_the_fast_path_of_multihead_attention():
    model, x = nn.MultiheadAttention(16, 2, batch_first=True).eval(), torch.randn(2, 5, 16)
    options = {"key_padding_mask": torch.arange(5) >= torch.tensor([[5], [3]])}
    for got, want in zip(ours(model)(x, x, x, **options), model(x, x, x, **options), strict=True):
        close(got, want)


@pytest.mark.parametrize("mask_shape", [(5, 5), (5, 1)])
def test_attention_of_three_dimensions_with_a_row_masked(mask_shape):
    def function(x, mask):
        return F.scaled_dot_product_attention(x, x * 2, x + 1, attn_mask=mask)

    x, mask = torch.randn(2, 5, 8), torch.rand(mask_shape) > 0.3
    mask[1] = False
    close(ours(function)(x, mask), function(x, mask))


CHANGES = {
    "in place": lambda model: model[0].weight[7, 3].add_(50),
    "through data": lambda model: model[0].weight.data.mul_(2),
    "a small one, through NumPy": lambda model: model[0].bias.detach().numpy().__setitem__(5, 50),
    "other data": lambda model: setattr(model[0].weight, "data", model[0].weight * 2),
    "replaced": lambda model: setattr(model[0], "weight", nn.Parameter(model[0].weight * 2)),
    "loaded": lambda model: model.load_state_dict(mlp(256).state_dict()),
}


def test_changed_weights_are_noticed_without_another_export(exports):
    model, x = mlp(256), torch.randn(5, 256)
    fast = ours(model)
    for change in CHANGES.values():
        before = [fast(x) for _ in range(10)][-1]
        change(model)
        assert not torch.allclose(before, model(x), atol=1e-2)
        close(fast(x), model(x))
    assert len(exports) == 1


def test_weights_made_in_inference_mode():
    with torch.inference_mode():
        model, x = mlp(), torch.randn(5, 32)
        fast = ours(model)
        for _ in range(2):
            close(fast(x), model(x))
            model[0].weight[3] += 1


def test_one_row_of_a_large_embedding_may_change(sessions):
    model, ids = nn.Sequential(nn.Embedding(4000, 32), mlp()), torch.tensor([3, 1234])
    fast = ours(model)
    fast(ids)
    model[0].weight.data[1234] = 3
    close(fast(ids), model(ids))
    assert len(sessions) == 1
    with pytest.raises(IndexError):
        fast(torch.tensor([3, 4000]))
    close(fast(ids), model(ids))


def plan_of(sessions):
    return sessions[-1]()._session.explain().steps


def test_an_embedding_may_move_between_two_conversions(sessions):
    """The samples of the first conversion are used again, and must not point into the freed table."""
    table, layer, ids = nn.Embedding(8, 32), nn.Linear(32, 32), torch.tensor([1, 2, 7])

    def model(x):
        return (layer(x) + table(ids)).square().sqrt()

    fast, x = ours(model), torch.randn(3, 32)
    close(fast(x), model(x))
    assert [[each.shape for each in x.values()].count((8, 32)) for x in sessions[0]().samples] == [0]
    table.weight.untyped_storage().resize_(1 << 20)
    close(fast(x * 1e6), model(x * 1e6))
    assert len(sessions) == 2


def test_a_tied_embedding_is_packed_for_its_head_and_watched(sessions):
    model, ids = nn.Sequential(nn.Embedding(5000, 128), nn.Linear(128, 5000)), torch.tensor([3, 1234])
    model[1].weight = model[0].weight
    fast = ours(model)
    for _ in range(2):
        close(fast(ids), model(ids))
        assert not any("no packed weight" in step.note for step in plan_of(sessions))
        model[0].weight[3] += 1


def test_a_matrix_from_a_stack_of_weights_is_packed(sessions):
    stack, x = nn.Parameter(torch.randn(2, 32, 32)), torch.randn(5, 32)
    close(ours(lambda x: x @ stack[0] @ stack[1])(x), x @ stack[0] @ stack[1])
    assert [step.op for step in plan_of(sessions)].count("Linear") == 2


def test_the_session_knows_which_dynamic_sizes_are_equal(sessions):
    def function(x, kept):
        places = torch.arange(kept.shape[-1])
        return F.scaled_dot_product_attention(x, x, x, (places <= places[:, None]) & kept[:, None, None])

    fast = ours(function, dynamic=True)
    for batch, length in (3, 5), (4, 7):
        x, kept = torch.randn(batch, 2, length, 8), torch.rand(batch, length) > 0.3
        close(fast(x, kept), function(x, kept))
    assert len(sessions) == 1 and "is_causal=True" in sessions[0]()._session.source()


def test_an_input_may_be_empty_or_negated_lazily_and_stays_resizable():
    fast, x = ours(lambda x, y: torch.cat([x, y]) * 2, None), torch.ones(3)
    for _ in range(2):
        assert fast(x, torch.empty(0)).tolist() == [2] * 3
        assert fast(x, torch.tensor([1j]).conj().imag).tolist() == [2, 2, 2, -2]
    assert len(x.resize_(1000)) == 1000


def test_a_buffer_that_keeps_changing_becomes_an_input(sessions):
    model, x = nn.Sequential(mlp(), nn.BatchNorm1d(8)).eval(), torch.randn(5, 32)
    fast = ours(model)
    for _ in range(8):
        model[1].running_mean = torch.rand(8)
        close(fast(x), model(x))
    assert len(sessions) == 3


def test_modules_of_one_class_share_an_export_and_take_their_sessions_with_them(exports, sessions):
    models, x = [mlp(), mlp()], torch.randn(5, 32)
    fast = ours(lambda model, x: model(x))
    for number in 0, 1, 0, 1:
        close(fast(models[number], x), models[number](x))
    assert (len(exports), len(sessions)) == (1, 2)
    models.pop()
    gc.collect()
    assert [each() is None for each in sessions] == [False, True]


def test_gradients_are_left_to_pytorch():
    model, x = mlp(), torch.randn(5, 32)
    fast, twin = ours(model), copy.deepcopy(model)
    fast(x)
    with torch.enable_grad():
        falls_back("no_grad", lambda: fast(x))[1].sum().backward()
        twin(x).sum().backward()
    assert torch.equal(model[0].weight.grad, twin[0].weight.grad)


@pytest.mark.parametrize(("layer", "cause"), [(nn.Dropout(), "random"), (nn.BatchNorm1d(8), "writes to")])
def test_training_mode_is_left_to_pytorch(layer, cause):
    model, x = nn.Sequential(mlp(), layer).train(), torch.randn(5, 32)
    fast, twin = ours(model), copy.deepcopy(model)
    torch.manual_seed(1)
    got = falls_back(cause, lambda: fast(x))
    torch.manual_seed(1)
    assert all(torch.equal(each, twin(x)) for each in got)
    assert all(map(torch.equal, model.buffers(), twin.buffers()))
    model.eval()
    close(fast(x), twin.eval()(x))


@pytest.mark.parametrize("function", [lambda x: x[1:].add_(1) * 2, lambda x: x.data[1:].add_(1) * 2])
def test_a_write_to_an_input_happens_once_a_call(function):
    fast, x = ours(function), torch.zeros(3)
    assert [each.tolist() for each in falls_back("writes to", lambda: fast(x))] == [[2, 2], [4, 4]]
    assert x.tolist() == [0, 2, 2]


def test_results_have_pytorchs_strides_and_share_memory_as_in_pytorch():
    def function(x):
        y = x * 2
        return x[1:].t(), y, y[:, 1], (x + 1).t(), (x[0] - 1).expand(4, -1), x.clone(), x.shape[0] * 2

    fast = ours(function, None, dynamic=True)
    for rows in 5, 7:
        x, twin = (torch.arange(60.0).view(-1, 3)[rows : 2 * rows] for _ in range(2))
        (*got, size), (*want, _) = fast(x), function(twin)
        assert size == 2 * rows and [each.stride() for each in got] == [each.stride() for each in want]
        for results in got, want:
            results[0].add_(100), results[2].zero_()
        assert all(map(torch.equal, (x, *got), (twin, *want)))


@pytest.mark.parametrize("last", [nn.Identity(), nn.Softsign()], ids=["shown", "hidden"])
@pytest.mark.parametrize("scales", [(1e6, 1), (1, 1e6, 1), (1, 1e-9)], ids=str)
def test_inputs_beyond_halfs_range(last, scales):
    model = nn.Sequential(nn.Linear(32, 32, bias=False), nn.ReLU(), nn.Linear(32, 8, bias=False), last)
    fast, x = ours(model), torch.randn(5, 32)
    if min(scales) < 1:  # right in any case, but perhaps from PyTorch
        warnings.filterwarnings("ignore", "tensorlib.*differs")
    for scale in scales:
        close(fast(x * scale), model(x * scale))


def test_an_overflow_that_no_input_foretells():
    model = nn.Sequential(nn.Embedding(9, 32), mlp())
    model[0].weight[8] *= 1e6
    fast = ours(model)
    for ids in torch.tensor([[1, 2], [1, 8], [8, 3]]):
        close(fast(ids), model(ids))


def test_a_size_that_only_the_exporter_branches_on(monkeypatch, exports):
    fast = ours(lambda x: torch.sum(x), None, dynamic=True)
    monkeypatch.setitem(
        exporting.COMPOSITES, torch.sum, lambda x: x[:4].sum() if x.shape[0] <= 4 else x.sum()
    )
    assert [fast(torch.ones(size)).item() for size in (3, 9, 2, 7)] == [3, 9, 2, 7] and len(exports) == 2


def test_a_mask_among_the_results_is_no_overflow(checks):
    fast, x = ours(lambda x: (x * 2).masked_fill(x < 0, -torch.inf)), torch.tensor([1.0, -1.0])
    assert [fast(x).tolist() for _ in range(3)] == [[2, -torch.inf]] * 3 and len(checks) == 1


def test_an_operator_that_cannot_be_exported_is_named():
    fast, x = ours(lambda x: torch.special.bessel_j0(x) + 1), torch.randn(4)
    assert torch.equal(falls_back("bessel_j0", lambda: fast(x))[1], torch.special.bessel_j0(x) + 1)


def test_a_wrong_translation_is_caught(monkeypatch):
    monkeypatch.setitem(exporting.COMPOSITES, torch.sin, torch.cos)
    fast, x = ours(lambda x: torch.sin(x)), torch.randn(4)
    assert all(torch.equal(each, x.sin()) for each in falls_back("differs", lambda: fast(x)))


def test_complex_tensors_are_left_to_pytorch():
    fast, x = ours(lambda x: x * 2), torch.tensor([1j])
    assert falls_back("complex", lambda: fast(x))[1].item() == 2j


@pytest.mark.parametrize("options", [{"dtype": "int8"}, {"dytpe": "float16"}])
def test_a_bad_option_is_an_error(options):
    with pytest.raises(Exception, match=r"tensorlib backend.*(int8|dytpe)"):
        ours(mlp(), options)(torch.randn(5, 32))


def test_a_pytorch_that_lacks_a_private_name_is_told_the_tested_version(monkeypatch):
    monkeypatch.delitem(sys.modules, "onnx_frontend._torch.backend", raising=False)
    monkeypatch.delattr("torch._dynamo.exc.TensorifyScalarRestartAnalysis")
    with pytest.raises(ImportError, match=r"tested with torch 2\.13.*TensorifyScalarRestartAnalysis"):
        importlib.import_module("onnx_frontend._torch.backend")

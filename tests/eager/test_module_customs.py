"""What model code does to modules: hooks, overrides of private methods, and reparametrized weights."""

import copy
import gc
import pickle
import typing
import weakref

import numpy as np
import pytest

import tensorlib as tl
from tensorlib import nn
from tensorlib.nn import functional as F
from tensorlib.nn.utils import parametrizations, parametrize

X = tl.arange(-4.0, 8.0).reshape(3, 4)


@pytest.fixture(autouse=True)
def seeded():
    tl.manual_seed(0)


class Scale(nn.Module):
    def forward(self, x, by=1):
        return x * by


def test_hooks_run_in_order_and_come_off():
    layer = Scale()
    layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
    layer.register_forward_hook(lambda module, args, output: output - 5)
    first = layer.register_forward_hook(lambda module, args, output: output * 2, prepend=True)
    assert layer(1, by=3) == 7
    first.remove()
    first.remove()
    with layer.register_forward_pre_hook(
        lambda _, args, kwargs: (args, {"by": -kwargs["by"]}), with_kwargs=True
    ):
        assert layer(1, by=3) == -11
    layer.register_forward_hook(lambda module, args, kwargs, output: (output, kwargs), with_kwargs=True)
    assert layer(1, by=3) == (1, {"by": 3})


def test_only_hooks_that_ask_for_it_see_a_failed_call():
    layer, seen = Scale(), []
    layer.register_forward_hook(lambda *_: seen.append("plain"))
    layer.register_forward_hook(lambda *_: seen.append("always"), always_call=True)
    with pytest.raises(TypeError):
        layer(None)
    assert seen == ["always"]


def test_direct_writes_to_the_tables_reach_the_attributes():
    for model in nn.Sequential(nn.ReLU()), copy.deepcopy(nn.Sequential(nn.ReLU())):
        model._modules["0"] = model._modules["head"] = layer = nn.Tanh()
        model._buffers.update(mean=X)
        assert getattr(model, "0") is model.head is layer and model.mean is X
        model._modules = {"only": layer}
        assert model.only is layer and not hasattr(model, "head")


def test_a_module_is_freed_without_the_collector():
    gc.disable()
    try:
        layer = nn.Linear(2, 2)
        layer.load_state_dict(layer.half().state_dict())
        weight = weakref.ref(layer.weight)
        del layer
        assert weight() is None
    finally:
        gc.enable()


def test_the_state_of_a_version_0_1_pickle_loads():
    state = {"_parameters": {}, "_buffers": {"a": X}, "_modules": {}, "_transient_buffers": {"a"}, "a": X}
    layer = Scale.__new__(Scale)
    layer.__setstate__(state | {"training": False})
    assert layer(2) == 2 and not layer.state_dict() and layer.half().a.dtype is tl.float16


def test_buffers_by_assignment_and_parameters_by_name():
    model = nn.Module()
    model.mean, model.cache = nn.Buffer(X), nn.Buffer(X, persistent=False)
    model.extra = nn.ParameterDict({"a": nn.Parameter(X, requires_grad=True), "b": X})
    assert list(model.half().state_dict()) == ["mean", "extra.a", "extra.b"]
    assert model.get_buffer("cache").dtype is model.get_parameter("extra.b").dtype is tl.float16
    assert not model.extra["a"].requires_grad


def test_an_override_of_apply_converts_a_plain_attribute():
    class Head(nn.Linear):
        def _apply(self, fn):
            self.anchors = [fn(each) for each in self.anchors]
            return super()._apply(fn)

    head = Head(2, 2)
    head.anchors = [X, X.long()]
    nn.Sequential(head).half()
    assert [each.dtype for each in (head.weight, *head.anchors)] == [tl.float16, tl.float16, tl.int64]


def test_an_override_of_conv_forward_is_called_and_never_packed():
    class Doubled(nn.Conv1d):
        def _conv_forward(self, x, weight, bias):
            return super()._conv_forward(x, weight * 2, None)

    layer = nn.pack_weights(Doubled(3, 2, 3))
    assert tl.equal(layer(X), F.conv1d(X, layer.weight * 2))


def test_an_override_of_reset_parameters_gives_the_starting_values():
    class Zeroed(nn.Linear):
        def reset_parameters(self):
            super().reset_parameters()
            self.bias.zero_()

    layer = Zeroed(4, 30)
    assert not layer.bias.any() and 0.4 < layer.weight.abs().max() <= 0.5


class Renaming(nn.LayerNorm):
    def _load_from_state_dict(self, state, prefix, *rest):
        state[prefix + "weight"] = state.pop(prefix + "gamma")
        super()._load_from_state_dict(state, prefix, *rest)
        self.total = self.weight.sum().item()


def test_an_override_of_loading_renames_keys_and_sees_its_values():
    model, state = nn.Sequential(Renaming(4)), {"0.gamma": X[2], "0.bias": X[1]}
    assert model.load_state_dict(state) == ([], []) and "0.gamma" in state
    assert model[0].total == 22 and tl.equal(model[0].bias, X[1])


@pytest.mark.parametrize("assign", [False, True])
def test_a_failed_load_through_an_override_is_undone(assign):
    model = nn.Sequential(Renaming(4), nn.BatchNorm1d(4))
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(RuntimeError, match=r"Missing.*1\.weight"):
        model.load_state_dict({"0.gamma": X[2], "0.bias": X[1], "1.running_mean": X[0]}, assign=assign)
    assert all(tl.equal(before[key], value) for key, value in model.state_dict().items())


def test_extra_state_and_hooks_of_state_dicts():
    class Counted(nn.Module):
        count = 0

        def get_extra_state(self):
            return self.count

        def set_extra_state(self, state):
            self.count = state

    model = nn.Sequential(Counted())
    model.register_load_state_dict_post_hook(lambda module, keys: keys.unexpected_keys.remove("version"))
    model.register_state_dict_post_hook(lambda module, state, prefix, _: state.update(version=2))
    model.load_state_dict({"0._extra_state": 7, "version": 1})
    assert model.state_dict() == {"0._extra_state": 7, "version": 2}


def test_loading_takes_any_dlpack_array():
    class Foreign:
        __dlpack__, __dlpack_device__ = X.numpy().__dlpack__, X.numpy().__dlpack_device__

    layer = nn.Linear(4, 3).half()
    layer.load_state_dict({"weight": Foreign(), "bias": np.arange(3.0)[::-1]})
    assert tl.equal(layer.weight, X.half()) and layer.bias.tolist() == [2, 1, 0]


@pytest.mark.parametrize("dim", [0, 1, None])
@pytest.mark.parametrize(
    ("add", "remove"),
    [
        (nn.utils.weight_norm, nn.utils.remove_weight_norm),
        (parametrizations.weight_norm, parametrize.remove_parametrizations),
    ],
)
def test_weight_norm_loads_converts_copies_and_is_removed(add, remove, dim):
    norms = np.linalg.norm(X.numpy(), axis=None if dim is None else 1 - dim, keepdims=dim is not None)
    layer = add(nn.Linear(4, 3, bias=False), dim=dim)
    layer.load_state_dict({"weight_g": tl.tensor(norms * 2), "weight_v": X})
    layer = pickle.loads(pickle.dumps(copy.deepcopy(nn.pack_weights(layer).half())))
    assert tl.equal(layer(tl.eye(4).half()).round(decimals=1), 2 * X.T.half())
    assert type(remove(layer, "weight")) is nn.Linear and list(layer.state_dict()) == ["weight"]
    assert tl.allclose(layer.weight.float(), 2 * X, rtol=2e-3)
    with pytest.raises(ValueError, match="has no"):
        remove(layer, "weight")


def test_spectral_norm_divides_by_the_largest_singular_value():
    left, values, right = np.linalg.svd(X.numpy())
    layer = nn.utils.spectral_norm(nn.Linear(4, 3, bias=False))
    layer.load_state_dict({"weight_orig": X, "weight_u": left[:, 0], "weight_v": right[0]})
    with pytest.raises(NotImplementedError, match=r"eval\(\)"):
        layer(X)
    assert tl.allclose(layer.eval()(tl.eye(4)), X.T / values[0])
    assert tl.allclose(nn.utils.remove_spectral_norm(layer).weight, X / values[0])


def test_a_batch_norm_folds_into_its_convolution():
    model = nn.Sequential(nn.Conv1d(3, 2, 2), nn.BatchNorm1d(2)).eval()
    for each in (*model[1].parameters(), model[1].running_mean, model[1].running_var):
        each.uniform_(0.5, 2)
    assert tl.allclose(nn.utils.fuse_conv_bn_eval(*model)(X[None]), model(X[None]), atol=1e-5)


def test_building_on_the_meta_device_takes_no_memory():
    with tl.device("meta"):
        huge = nn.Sequential(nn.Embedding(2**20, 2**20, 0), nn.Linear(2**20, 2**20), nn.BatchNorm1d(2**40))
        layer = nn.utils.weight_norm(nn.Linear(4, 3, bias=False))
    assert all(each.is_meta for each in huge.half().state_dict().values()) and tl.ones(1).is_cpu
    assert "meta" in repr(huge[1].weight[5].unsqueeze(0)) and huge[1].weight.dtype is tl.float16
    state = {"weight_g": X.norm(dim=1, keepdim=True), "weight_v": X}
    with pytest.raises(RuntimeError, match="assign=True"):
        layer.load_state_dict(state)
    with pytest.raises(RuntimeError, match="no data"):
        layer.to("cpu")
    with pytest.raises(RuntimeError, match="no data"):
        X.clone().copy_(layer.weight_v)
    layer.load_state_dict(state, assign=True)
    assert tl.allclose(layer(tl.eye(4)), X.T)
    assert nn.utils.skip_init(nn.Linear, 4, 3).weight.is_cpu


def test_starting_values_have_their_distributions():
    table = nn.Embedding(999, 201, padding_idx=-1).weight.numpy()
    assert not table[-1].any() and len(np.unique(table)) > 0.99 * table.size
    assert [table.mean(), table.std(), (table**4).mean()] == pytest.approx([0, 1, 3], abs=0.05)
    cut = nn.init.trunc_normal_(tl.empty(100_000), mean=1, std=0.5, a=0, b=2).numpy()
    assert 0 <= cut.min() < 0.01 and 1.99 < cut.max() <= 2
    assert (cut.mean(), cut.std()) == pytest.approx((1, 0.4398), abs=0.006)
    tail = nn.init.trunc_normal_(tl.empty(2000), a=3, b=9)
    assert tail.min() >= 3 and tail.mean().item() == pytest.approx(3.283, abs=0.03)
    wide = nn.init.orthogonal_(tl.empty(3, 5), gain=2)
    assert tl.allclose(wide @ wide.T, 4 * nn.init.eye_(tl.empty(3, 3)), atol=1e-5)


def test_the_tables_of_hooks_hold_the_functions_themselves():
    layer = Scale()
    layer._forward_hooks[0] = lambda module, args, output: output + 1
    layer.register_forward_pre_hook(hook := lambda module, args, kwargs: (args, {"by": 3}), with_kwargs=True)
    assert list(layer._forward_pre_hooks.values()) == [hook] and copy.deepcopy(layer)(2) == 7


def test_hooks_for_all_modules_run_before_their_own():
    model, everywhere = nn.Sequential(Scale()), nn.modules.module
    model.register_forward_hook(lambda module, args, output: output - 1)
    with (
        everywhere.register_module_forward_pre_hook(lambda module, args: args[0] + 1),
        everywhere.register_module_forward_hook(lambda module, args, output: output * 2),
    ):
        assert model(1) == 11
    assert model(1) == 0


def test_overrides_of_calling_are_kept():
    class Shifted(Scale):
        def _call_impl(self, *arguments):
            return super()._call_impl(*arguments) + 1

    class Residual(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    assert Residual(Shifted(), Shifted())[:1](2) == 5
    assert (nn.Sequential(Shifted()) + nn.Sequential(Shifted()))(2) == 4


def test_an_override_of_loading_learns_the_version_that_was_saved():
    class Versioned(nn.LayerNorm):
        _version = 3

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            self.saved_as = metadata.get("version")
            super()._load_from_state_dict(state, prefix, metadata, *rest)

    trained, model = nn.DataParallel(nn.Sequential(Versioned(4))), nn.Sequential(Versioned(4))
    trained.register_state_dict_pre_hook(lambda module, prefix, keep_vars: module.module[0].bias.fill_(2))
    nn.modules.utils.consume_prefix_in_state_dict_if_present(state := trained.state_dict(), "module.")
    model.load_state_dict(state)
    assert model[0].saved_as == 3 and tl.equal(model(X), trained(X)) and model[0].bias[0] == 2
    model.load_state_dict(dict(state))
    assert model[0].saved_as is None


def test_type_hints_of_layers_resolve():
    for kind in vars(nn).values():
        if isinstance(kind, type) and issubclass(kind, nn.Module):
            assert typing.get_type_hints(type("Mine", (kind,), {"__annotations__": {"a": int}}))["a"] is int


@pytest.mark.parametrize("kind", [nn.Linear, nn.Conv1d, nn.ConvTranspose1d, nn.MultiheadAttention])
def test_layers_take_another_precision_only_under_autocast(kind):
    layer = kind(*{nn.Linear: (4, 2), nn.MultiheadAttention: (4, 2)}.get(kind, (3, 2, 2)))
    count = 3 if kind is nn.MultiheadAttention else 1
    with tl.autocast("cpu", tl.float16):
        assert tl.get_autocast_dtype("cpu") is tl.float16
        assert tl.equal(layer(*[X.half()] * count)[0], layer(*[X] * count)[0])
        with tl.autocast("cpu", enabled=False), pytest.raises(RuntimeError, match="cannot multiply"):
            layer(*[X.half()] * count)
    with pytest.raises(RuntimeError, match="cannot multiply"):
        layer(*[X.half()] * count)


@pytest.mark.parametrize("add", [nn.utils.spectral_norm, parametrizations.spectral_norm])
def test_a_fresh_spectral_norm_gives_unit_gain(add):
    layer = nn.Linear(4, 3)
    layer.weight.data = X.clone()
    assert tl.linalg.svd(add(layer).eval().weight).S[0].item() == pytest.approx(1, abs=1e-5)


def test_decompositions_multiply_back():
    (u, s, vh), (q, r) = tl.linalg.svd(X, full_matrices=False), tl.linalg.qr(X)
    values, vectors = tl.linalg.eigh(X @ X.T)
    for got, want in (u * s @ vh, X), (q @ r, X), (vectors * values @ vectors.T, X @ X.T):
        np.testing.assert_allclose(got.numpy(), want.numpy(), atol=1e-4)
    assert [each.item() for each in tl.slogdet(-2 * tl.eye(3))] == pytest.approx([-1, np.log(8)])
    with pytest.raises(RuntimeError, match="infinity or a NaN"):
        tl.linalg.svd(X / 0)

"""Calls the public functions with odd arguments. Each must quickly give a result or raise."""

import inspect
import math

import supervisor

import tensorlib as tl

SMALL = [-2, -1, -1, 0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 5]
HUGE = [2**31, 2**32 + 1, 2**40, 2**62, 2**63 - 1, 2**64, -(2**31) - 1, -(2**63)]
FLOATS = [0.0, 0.5, 1.0, 2.0, -1.0, 1e-30, 1e30, math.inf, -math.inf, math.nan]
DTYPES = (
    [tl.float16] * 5
    + [tl.float32] * 3
    + [tl.float64, tl.bfloat16, tl.int64, tl.int32, tl.int8, tl.uint8, tl.bool]
)
WORDS = [
    "",
    "tanh",
    "relu",
    "gelu",
    "same",
    "valid",
    "reflect",
    "circular",
    "nearest",
    "bilinear",
    "bicubic",
    "sum",
    "amax",
    "floor",
    "ij,jk->ik",
    "...ii",
]
OPERATORS = ["getitem", "setitem", "add", "iadd", "mul", "matmul", "pow", "eq", "and", "lshift", "neg"]
# What they change outlasts the case.
PROCESS_WIDE = ("set_", "use_", "detect_")
ACCIDENTS = (AssertionError, NameError, RecursionError, StopIteration, SystemError)


def int16_product(
    input: tl.Tensor, depth: int, columns: int, taps: int, stride: int, padding: int, groups: int
):
    """Random arguments seldom make weights that are large and dense enough for the 16-bit kernels."""
    depth, columns, taps, groups = 64 + depth % 211, 48 + columns % 37, 1 + taps % 3, 1 + groups % 2
    values = input.reshape(-1)[:40]
    x = values.repeat(groups * depth * 15)[: groups * depth * 15].reshape(1, groups * depth, 15)
    weight = (tl.arange(groups * columns * depth * taps) * 0.7).square().sin().half().reshape(-1, depth, taps)
    linear = tl.pack_linear_weight(weight[..., 0], products="int16")
    filters = tl.pack_conv_weight(weight, groups, products="int16")
    assert linear.products == filters.products == "int16"
    rows = tl.nn.functional.linear(x[0, :depth, : 1 + stride % 15].T, linear)
    return rows, tl.conv1d(x, filters, None, 1 + stride % 3, padding % 4, 1, groups)


def public_functions():
    found = {f"Tensor.__{name}__": getattr(tl.Tensor, f"__{name}__") for name in OPERATORS}
    found["int16_product"] = int16_product
    for prefix, holder in {"tl": tl, "F": tl.nn.functional, "linalg": tl.linalg, "Tensor": tl.Tensor}.items():
        for name in dir(holder):
            item = getattr(holder, name)
            if (
                inspect.isfunction(item)
                and not name.startswith(("_", *PROCESS_WIDE))
                and item not in found.values()
            ):
                found[f"{prefix}.{name}"] = item
    return found


class Arguments:
    """Within one call most tensors share a dtype and a few sizes, so that many calls reach a kernel."""

    def __init__(self, generator, name):
        self.random, self.pick = generator, generator.choice
        self.dtype = self.pick(DTYPES)
        self.sizes = [self.pick([1, 2, 3, 4, 8, 17])] * 8 + [self.pick([0, 1, 2, 5, 33])]
        self.rank = (
            int(name[-2]) + 2 if name[-2:] in ("1d", "2d", "3d") else self.pick([0, 1, 2, 2, 2, 3, 4, 4])
        )

    def is_odd(self, chance=0.12):
        return self.random.random() < chance

    def integer(self):
        return self.pick(HUGE if self.is_odd() else SMALL + self.sizes[-4:])

    def integers(self):
        count = self.pick([self.rank, max(self.rank - 2, 1), 0, 1, 2, 4])
        return tuple(self.integer() for _ in range(count))

    def tensor(self, name=""):
        is_index = any(word in name for word in ("ind", "position", "repeats", "offsets"))
        dtype = tl.int64 if is_index else tl.bool if name in ("mask", "condition") else self.dtype
        dtype = self.pick(DTYPES) if self.is_odd() else dtype
        is_vector = (
            any(word in name for word in ("bias", "running", "scale", "zero"))
            or is_index
            and self.is_odd(0.5)
        )
        rank = self.random.randrange(6) if self.is_odd() else 1 if is_vector else self.rank
        shape = [self.pick(self.sizes) for _ in range(rank)]
        while math.prod(shape) > 6000:
            shape[self.random.randrange(rank)] = self.pick([1, 3])
        values = tl.arange(math.prod(shape)) % self.pick([1, 2, 3, 40]) - int(self.is_odd())
        if shape and values.numel() and self.is_odd():
            values = values.to(tl.float64 if dtype.is_floating_point else tl.int64)
            values[-1] = self.pick(FLOATS if dtype.is_floating_point else HUGE[:5])
        x = values.to(dtype, copy=True).reshape(shape)
        match self.random.randrange(14) if rank else None:
            case 0:
                return x.transpose(0, -1).contiguous().transpose(0, -1)
            case 1:
                return tl.stack([x, x], -1)[..., 1]
            case 2 if shape[0]:
                return x[-1:].expand(shape)
            case 3:
                return tl.empty((0, *shape[1:-1], 2**33)[:rank], dtype=dtype)
        return x

    def subscript(self):
        def part():
            bounds = [self.pick([None, self.integer()]) for _ in range(3)]
            return self.pick(
                [None, ..., True, self.integer(), slice(*bounds), self.tensor("index"), self.tensor("mask")]
            )

        return tuple(part() for _ in range(self.random.randrange(4)))

    def value(self, parameter):
        hint = str(parameter.annotation)
        if parameter.name in ("key", "subscript"):
            return self.subscript()
        if parameter.name == "products" and not self.is_odd():
            return self.pick(["auto", "int16", "int16", "float32"])
        makers = {
            "Tensor": lambda: self.tensor(parameter.name),
            "int": self.integer,
            "float": lambda: self.pick(FLOATS),
            "bool": lambda: self.is_odd(0.5),
            "str": lambda: self.pick(WORDS),
            "dtype": lambda: self.pick(DTYPES),
        }
        if "[Tensor" in hint:
            makers["Tensor"] = lambda: [self.tensor() for _ in range(self.random.randrange(4))]
        suited = [make for word, make in makers.items() if word in hint] + [self.integers] * ("[int" in hint)
        anything = [*makers.values(), self.integer, self.integers, self.integers, *[self.tensor] * 3]
        return self.pick(anything if self.is_odd(0.04) or not suited else suited)()

    def for_function(self, function):
        positional, keywords = [], {}
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind is parameter.VAR_POSITIONAL:
                count = 0 if keywords else self.pick([self.rank, 1, 2])
                positional += [self.value(parameter) for _ in range(count)]
            elif parameter.kind is parameter.VAR_KEYWORD or parameter.name in (
                "device",
                "generator",
                "layout",
            ):
                continue
            elif parameter.default is parameter.empty and parameter.kind is not parameter.KEYWORD_ONLY:
                positional.append(self.tensor() if parameter.name == "self" else self.value(parameter))
            elif parameter.kind is not parameter.POSITIONAL_ONLY and self.is_odd(0.35):
                keywords[parameter.name] = self.value(parameter)
        return positional, keywords


def _shown(item):
    if isinstance(item, tl.Tensor):
        return f"{item.dtype.name}{list(item.shape)}"
    return f"({', '.join(map(_shown, item))})" if isinstance(item, (list, tuple)) else repr(item)


def _read(result):
    """A view that strays from its buffer shows only when it is read."""
    for each in result[:8] if isinstance(result, (tuple, list)) else [result]:
        if isinstance(each, tl.Tensor) and each.numel() < 1 << 20:
            each.clone()


def make_case():
    functions = public_functions()
    # The functions with many parameters have the most ways to go wrong.
    names = [name for name, each in functions.items() for _ in inspect.signature(each).parameters]

    def case(generator, describe):
        name = generator.choice(names)
        positional, keywords = Arguments(generator, name).for_function(functions[name])
        describe(f"{name}{_shown(positional)} {' '.join(f'{k}={_shown(v)}' for k, v in keywords.items())}")
        try:
            result = functions[name](*positional, **keywords)
        except ACCIDENTS:
            raise
        except Exception:
            return "refusals"
        _read(result)
        return "results"

    return case


if __name__ == "__main__":
    supervisor.main(__doc__, "eager calls", make_case)

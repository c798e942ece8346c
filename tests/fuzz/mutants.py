"""Damages valid models at random. Each must quickly give a result, a ModelError or an InputError.

A model that gives a result is run again, and has to repeat it bit for bit.
"""

import contextlib
import math
import sys
import traceback
from pathlib import Path

import numpy as np
import onnx
import supervisor
from onnx import AttributeProto, TensorProto, defs, helper, numpy_helper
from originals import node_test_families, written_models

from onnx_frontend import InferenceSession, InputError, ModelError

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.repeated_runs import check_later_runs  # noqa: E402

SMALL = [-3, -2, -1, -1, 0, 0, 0, 1, 1, 2, 2, 3, 4, 5, 7, 16, 33]
HUGE = [2**31 - 1, 2**31, 2**32 + 1, 2**40, 2**62, 2**63 - 1, -(2**31), -(2**40), -(2**63)]
FLOATS = [0.0, -0.0, -1.0, 0.5, 2.0, 1e-9, 1e-45, 65520.0, 1e12, -1e12, 3e38, math.inf, -math.inf, math.nan]
DTYPES = [
    np.dtype(code)
    for code in ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f2", "f2", "f4", "f4", "f8"]
]
DTYPES.append(helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16))
WORDS = [
    b"", b"\xff", b"NOTSET", b"SAME_UPPER", b"SAME_LOWER", b"VALID", b"reflect", b"edge", b"wrap", b"linear",
    b"cubic", b"nearest", b"max", b"add", b"ii->i", b"...,",
]  # fmt: skip
SCHEMAS = {
    each.name: each for each in sorted(defs.get_all_schemas(), key=lambda each: each.name) if not each.domain
}
# An error that was caused by one of these says nothing about the model.
ACCIDENTS = (AttributeError, AssertionError, NameError, RecursionError, StopIteration, SystemError)


def _graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


class Mutant:
    """Each `change_` method makes one change and describes it, or finds none and returns None."""

    def __init__(self, data, feeds, generator):
        self.model, self.feeds, self.random = onnx.ModelProto.FromString(data), dict(feeds), generator
        self.pick = generator.choice
        self.graphs = list(_graphs(self.model.graph))
        self.nodes = [node for holder in (*self.graphs, *self.model.functions) for node in holder.node]

    def integer(self):
        return self.pick(HUGE if self.random.random() < 0.25 else SMALL)

    def _edit_list(self, items, new):
        how = self.random.randrange(8)
        if how == 0 or not items:
            items.append(new())
        elif how == 1:
            del items[self.random.randrange(len(items))]
        elif how == 2:
            items[:] = [new()] * len(items)
        else:
            items[self.random.randrange(len(items))] = new()
        return list(items)[:10]

    def _store(self, name, array):
        """Give a feed or a stored tensor a new value, and keep its declaration true."""
        if not isinstance(name, str):
            return name.CopyFrom(numpy_helper.from_array(array, name.name))
        self.feeds[name] = array
        declared = next(each for each in self.model.graph.input if each.name == name)
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        declared.type.CopyFrom(helper.make_tensor_type_proto(element, array.shape))

    def _arrays(self):
        stored = [each for graph in self.graphs for each in graph.initializer]
        stored += [each.t for node in self.nodes for each in node.attribute if each.HasField("t")]
        fed = [name for name, each in self.feeds.items() if getattr(each, "dtype", "O") in DTYPES]
        return fed + [
            each for each in stored if 0 < each.data_type <= 13 and each.data_type != TensorProto.STRING
        ]

    def _value(self, place):
        return self.feeds[place] if isinstance(place, str) else numpy_helper.to_array(place)

    def _change_array(self, change):
        if not (places := self._arrays()):
            return None
        place = self.pick(places)
        self._store(place, array := change(self._value(place)))
        return f"{getattr(place, 'name', place)} = {array.dtype}{list(array.shape)} {array.flat[:6].tolist()}"

    def change_attribute(self):
        node = self.pick(self.nodes)
        known = sorted(SCHEMAS[node.op_type].attributes.items()) if node.op_type in SCHEMAS else []
        if known and (not node.attribute or self.random.random() < 0.4):
            name, formal = self.pick(known)
            if all(each.name != name for each in node.attribute):
                node.attribute.add(name=name, type=int(formal.type))
        if not node.attribute:
            return None
        attribute = self.pick([node.attribute[-1], *node.attribute])
        match attribute.type if self.random.random() < 0.92 else None:
            case AttributeProto.INT:
                attribute.i = shown = self.integer()
            case AttributeProto.FLOAT:
                attribute.f = shown = self.pick(FLOATS)
            case AttributeProto.STRING:
                attribute.s = shown = self.pick(WORDS)
            case AttributeProto.INTS:
                shown = self._edit_list(attribute.ints, self.integer)
            case AttributeProto.FLOATS:
                shown = self._edit_list(attribute.floats, lambda: self.pick(FLOATS))
            case AttributeProto.STRINGS:
                shown = self._edit_list(attribute.strings, lambda: self.pick(WORDS))
            case _ if self.random.random() < 0.5:
                attribute.type = self.random.randrange(15)
                shown = f"of type {attribute.type}"
            case _:
                shown = "removed"
                node.attribute.remove(attribute)
        return f"{node.op_type}.{attribute.name} {shown}"

    def change_shape(self):
        def reshaped(array):
            shape = list(array.shape)
            self._edit_list(shape, lambda: self.pick([0, 0, 1, 1, 2, 3, 5, 17]))
            if 0 in shape and max(shape) < 1000 and self.random.random() < 0.3:  # an empty tensor can be vast
                shape[self.pick([i for i, size in enumerate(shape) if size] or [0])] *= 2**33
            return np.resize(array, shape if math.prod(shape) < 1 << 16 else [3])

        return self._change_array(reshaped)

    def change_values(self):
        def changed(array):
            array = array.copy()
            number = self.integer() if array.dtype.kind in "iub" else self.pick(FLOATS)
            where = (
                self.random.randrange(array.size)
                if array.size and self.random.random() < 0.7
                else slice(None)
            )
            array.reshape(-1)[where] = np.array(number).astype(array.dtype)
            return array

        return self._change_array(changed)

    def change_dtype(self):
        return self._change_array(lambda array: array.astype(self.pick(DTYPES)))

    def change_all_floats(self):
        dtype = self.pick(DTYPES)
        for place in self._arrays():
            if (array := self._value(place)).dtype.kind == "f":
                self._store(place, array.astype(dtype))
        return f"floats to {dtype}"

    def change_wiring(self):
        node, graph = self.pick(self.nodes), self.pick(self.graphs)
        names = ["", *self.feeds, *(each.name for each in self.model.graph.initializer)]
        names += [name for each in self.nodes for name in each.output]
        how = self.random.randrange(6)
        if how == 0:
            return f"{node.op_type} gives {self._edit_list(node.output, lambda: self.pick(['', 'new']))}"
        if how == 1:
            graph.output.add(name=self.pick(names))
            return f"output {graph.output[-1].name}"
        return f"{node.op_type} reads {self._edit_list(node.input, lambda: self.pick(names))}"

    def change_operator(self):
        if self.random.random() < 0.5:
            self.model.opset_import[0].version = version = self.random.randrange(-1, 30)
            return f"opset {version}"
        node = self.pick(self.nodes)
        node.op_type = self.pick(list(SCHEMAS))
        kept = [each for each in node.attribute if each.name in SCHEMAS[node.op_type].attributes]
        del node.attribute[:]
        node.attribute.extend(kept)
        return f"a node is {node.op_type}"

    def settle_inputs(self):
        """Constants, fixed sizes and unknown sizes each take their own way through the passes."""
        how = self.pick(["as declared", "constants", "some constants", "unknown sizes", "unknown ranks"])
        fed = [place for place in self._arrays() if isinstance(place, str)]
        for index, declared in enumerate(each for each in self.model.graph.input if each.name in fed):
            if how == "constants" or (how != "as declared" and index and self.random.random() < 0.6):
                array = self.feeds.pop(declared.name)
                self.model.graph.initializer.append(numpy_helper.from_array(array, declared.name))
            elif how == "unknown ranks":
                declared.type.tensor_type.ClearField("shape")
            elif how == "unknown sizes":
                for dim in declared.type.tensor_type.shape.dim:
                    dim.Clear()
        return how

    def damage_header(self):
        """Unlike the changes, it leaves sizes and types in disagreement with the data."""
        graph = self.pick(self.graphs)
        if graph.initializer and self.random.random() < 0.5:
            tensor = self.pick(graph.initializer)
            if self.random.random() < 0.5:
                return f"{tensor.name} claims {self._edit_list(tensor.dims, self.integer)}"
            tensor.data_type = self.random.randrange(-1, 28)
            return f"{tensor.name} claims type {tensor.data_type}"
        declared = self.pick([*graph.input, *graph.output])
        tensor = declared.type.tensor_type
        if tensor.shape.dim and self.random.random() < 0.7:
            self.pick(tensor.shape.dim).dim_value = size = self.integer()
            return f"{declared.name} declares size {size}"
        tensor.elem_type = self.random.randrange(-1, 28)
        return f"{declared.name} declares type {tensor.elem_type}"

    def damaged_bytes(self):
        data = bytearray(self.model.SerializeToString())
        # Nodes come first, and declarations last; the middle is mostly weights.
        place = self.random.randrange(-min(len(data), 300), min(len(data), 2000))
        how = self.random.randrange(10)
        if how == 0:
            del data[place:]
        elif how == 1 and (names := [name.encode() for node in self.nodes for name in node.output if name]):
            name = self.pick(names)
            data = data.replace(bytes([len(name)]) + name, bytes([len(name), 0xFF]) + name[1:])
        else:
            data[place] = self.pick([data[place] ^ 1 << self.random.randrange(8), self.random.randrange(256)])
        return bytes(data)


CHANGES = [
    *[Mutant.change_attribute] * 5, *[Mutant.change_shape] * 4, *[Mutant.change_values] * 4,
    *[Mutant.change_wiring] * 2, Mutant.change_dtype, Mutant.change_all_floats, Mutant.change_operator,
]  # fmt: skip


def _is_as_inferred(value, result):
    """Fusions and shape arithmetic trust the inference, so a mismatch would be a silent wrong answer."""
    sizes = zip(value.shape or (), result.shape, strict=False)
    has_sizes = all(inferred == size or not isinstance(inferred, int) for inferred, size in sizes)
    has_dtype = result.dtype.name == ("object" if value.stands_for else value.dtype.name)
    return has_sizes and has_dtype and value.rank in (None, result.ndim)


def outcome_of(data, feeds):
    try:
        session = InferenceSession(data)
        results = session.run(None, feeds)
        if not any(node.operator.is_random for graph in session._model.graph.walk() for node in graph.nodes):
            with contextlib.suppress(MemoryError):
                check_later_runs(
                    session, feeds, results, lambda: InferenceSession(data), supervisor.restart_clock
                )
    except (ModelError, InputError) as error:
        cause = error
        while cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, ACCIDENTS):
            raise cause from None
        assert str(error).isprintable()
        return type(error).__name__
    except supervisor.TooSlow as error:
        if any(frame.name == "run_loop" for frame in traceback.extract_tb(error.__traceback__)):
            return "endless Loops, interrupted"  # the model asked for it
        raise
    for value, result in zip(session._model.graph.outputs, results, strict=True):
        assert not isinstance(result, np.ndarray) or _is_as_inferred(value, result), (
            value,
            result.dtype,
            result.shape,
        )
    assert repr(session.explain()).replace("\n", "").isprintable()
    return "results"


def make_case():
    written = written_models()
    for _, data, feeds in written:
        InferenceSession(data).run(None, feeds)
    families = node_test_families()

    def case(generator, describe):
        name, data, feeds = generator.choice(
            written if generator.random() < 0.2 else generator.choice(families)
        )
        mutant, changes, damage = Mutant(data, feeds, generator), [], generator.random()
        wanted = generator.choice([1, 1, 1, 2, 2, 3]) if damage > 0.15 else 0
        while len(changes) < wanted:
            changes += filter(None, [generator.choice(CHANGES)(mutant)])
        changes.append(mutant.settle_inputs())
        if 0.08 <= damage <= 0.15:
            changes.append(mutant.damage_header())
        data = mutant.damaged_bytes() if damage < 0.08 else mutant.model.SerializeToString()
        describe(f"{name}: {'; '.join(changes + ['damaged bytes'] * (damage < 0.08))}")
        return outcome_of(data, mutant.feeds)

    return case


if __name__ == "__main__":
    supervisor.main(__doc__, "mutants", make_case)

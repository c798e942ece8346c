"""What a session's options change in a model before it is imported."""

from __future__ import annotations

import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from onnx import GraphProto, ModelProto, TensorProto, helper

from onnx_frontend._graph.errors import ModelError, as_text, quoted
from onnx_frontend._loading.protos import external_tensors, graphs_in, nodes_in, stored_size

_RANDOM = ("Bernoulli", "Multinomial", "Random")  # how their names start


def _described(tensor: TensorProto) -> str:
    return f"{TensorProto.DataType.Name(tensor.data_type).lower()}{list(tensor.dims)}"


@dataclass(frozen=True)
class Overrides:
    sizes_by_name: Mapping[str, int] = field(default_factory=dict)
    sizes_by_denotation: Mapping[str, int] = field(default_factory=dict)  # in lower case
    # One that the model lacks is passed over: the same options often serve several models.
    initializers: Mapping[str, TensorProto] = field(default_factory=dict)
    data_files: Mapping[str, bytes] = field(default_factory=dict)
    data_folder: Path | None = None
    seed: int | None = None

    def __bool__(self) -> bool:
        return self != NO_OVERRIDES

    def data_anchor(self, model_file: Path | None) -> Path | None:
        """The file beside which external data is looked for. It need not exist."""
        return self.data_folder / "model" if self.data_folder else model_file

    def apply(self, model: ModelProto) -> None:
        self._fix_sizes(model.graph)
        for graph in graphs_in(model.graph) if self.initializers else ():
            for tensor in graph.initializer:
                self._replace(tensor)
        for tensor in external_tensors(model) if self.data_files else ():
            self._embed(tensor)
        seeds = random.Random(self.seed)
        for node in nodes_in(model.graph) if self.seed is not None else ():
            is_random = as_text(node.op_type).startswith(_RANDOM) and node.domain in ("", "ai.onnx")
            if is_random and all(each.name != "seed" for each in node.attribute):
                node.attribute.append(helper.make_attribute("seed", float(seeds.getrandbits(24))))

    def _fix_sizes(self, graph: GraphProto) -> None:
        dims = [(x.name, dim) for x in (*graph.input, *graph.output) for dim in x.type.tensor_type.shape.dim]
        by_name = dict(self.sizes_by_name)
        for name, dim in dims:
            size = self.sizes_by_denotation.get(dim.denotation.lower(), by_name.get(dim.dim_param))
            if size is None:
                continue
            if dim.dim_param:
                before = by_name.setdefault(dim.dim_param, size)
            else:
                before = dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else size
            if before != size:
                raise ModelError(f"a dimension of {quoted(name)} is {before}, and is overridden as {size}")
            dim.dim_value = size

    def _replace(self, tensor: TensorProto) -> None:
        if (given := self.initializers.get(tensor.name)) is None:
            return
        if (given.data_type, given.dims) != (tensor.data_type, tensor.dims):
            raise ModelError(
                f"the initializer {quoted(tensor.name)} is {_described(tensor)}, and the options replace it "
                f"with {_described(given)}"
            )
        tensor.CopyFrom(given)

    def _embed(self, tensor: TensorProto) -> None:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        if (data := self.data_files.get(fields.get("location", ""))) is None:
            return
        offset = fields.get("offset") or "0"
        if not offset.isdecimal():
            raise ModelError(f"tensor {quoted(tensor.name)} has the external offset {quoted(offset)}")
        tensor.raw_data = data[int(offset) : int(offset) + stored_size(tensor)]
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


NO_OVERRIDES = Overrides()

"""ONNX's standard backend interface, `onnx.backend`, over an InferenceSession."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from onnx_frontend._graph.errors import InputError, ModelError
from onnx_frontend._session.session import InferenceSession

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

# ONNX's test runner passes its own settings to a backend as well.
_RUNNER_SETTINGS = ("rtol", "atol")


class BackendRep(base.BackendRep):
    """A prepared model. `session` is the InferenceSession that runs it."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._input_names = [each.name for each in session.get_inputs()]
        self._outputs = base.namedtupledict("Outputs", [each.name for each in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run on a mapping by name, a list in the model's order, or one array."""
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, (list, tuple)) else [inputs]
            if len(listed) > len(self._input_names):
                raise InputError(f"the model takes {len(self._input_names)} inputs, not {len(listed)}")
            inputs = dict(zip(self._input_names, listed, strict=False))
        return self._outputs(*self.session.run(None, inputs, **kwargs))


def _declaration(name: str, given: Any) -> onnx.ValueInfoProto:
    is_sequence = isinstance(given, list) and bool(given) and isinstance(given[0], np.ndarray)
    array = np.asarray(given[0] if is_sequence else given)
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    if is_sequence:
        return helper.make_tensor_sequence_value_info(name, element, None)
    return helper.make_tensor_value_info(name, element, array.shape)


class Backend(base.Backend):
    """Keywords beyond the interface's own, such as `fp32_ops`, go to InferenceSession."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Only the CPU."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model loads."""
        try:
            return cls.supports_device(device) and bool(cls.prepare(model, device, **kwargs))
        except ModelError:
            return False

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Load a model, to run it many times."""
        if not cls.supports_device(device):
            raise ValueError(f"tensorlib runs on the CPU, not on {device!r}")
        options = {name: value for name, value in kwargs.items() if name not in _RUNNER_SETTINGS}
        return BackendRep(InferenceSession(model, **options))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Run one node on arrays, one for each named input. `opset_version` defaults to the newest."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping) and len(inputs) != len(names):
            raise InputError(f"the node takes {len(names)} inputs, not {len(inputs)}")
        feeds = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        graph = helper.make_graph([node], "node", [_declaration(*each) for each in feeds.items()], outputs)
        version = kwargs.pop("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.run_model(model, feeds, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device

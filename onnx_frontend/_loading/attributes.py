"""A node's attributes, with those that refer to a function's looked up."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from onnx import AttributeProto, NodeProto

from onnx_frontend._graph.errors import ModelError, as_text


class Attribute(NamedTuple):
    """A graph that is passed to a function still reads the values of the scope where it was written."""

    proto: AttributeProto
    written_in: Any


Attributes = Mapping[str, Attribute]


def attributes_of(node: NodeProto, scope: object, arguments: Attributes) -> dict[str, Attribute]:
    """`arguments` are those of the call that the node is in. A reference to one that it lacks is left out."""
    given = {
        each.name: arguments.get(each.ref_attr_name) if each.ref_attr_name else Attribute(each, scope)
        for each in node.attribute
    }
    if len(given) < len(node.attribute):
        raise ModelError("two attributes have the same name")
    return {as_text(name): each for name, each in given.items() if each is not None}

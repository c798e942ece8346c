"""Puts nodes in an order in which they can run: converters often write them in another."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence

from onnx import AttributeProto, GraphProto, NodeProto

from onnx_frontend._graph.errors import ModelError, as_text, quoted


def label_of(node: NodeProto, by_output: bool = False) -> str:
    """A node without a name goes by one of its outputs."""
    return max(map(as_text, node.output), default="") if by_output or not node.name else as_text(node.name)


def subgraphs_of(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield attribute.g


def names_read(node: NodeProto) -> list[str]:
    names = list(node.input)
    for graph in subgraphs_of(node):
        own = {each.name for each in graph.input} | {each.name for each in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in names_read(inner)]
        read += [each.name for each in graph.output]
        names += [name for name in read if name not in own]
    return names


def in_running_order(protos: Sequence[NodeProto]) -> list[NodeProto]:
    """As near to the file's own order as the dependencies allow."""
    nodes = list(protos)
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers:
                raise ModelError(f"the value {quoted(name)} is produced twice")
            producers[name] = index
    needs = [{producers[name] for name in names_read(node) if name in producers} for node in nodes]
    if all(max(needed, default=-1) < index for index, needed in enumerate(needs)):
        return nodes
    followers: list[list[int]] = [[] for _ in nodes]
    for index, needed in enumerate(needs):
        for other in needed:
            followers[other].append(index)
    ready, order = [index for index, needed in enumerate(needs) if not needed], []
    while ready:
        order.append(index := heapq.heappop(ready))
        for follower in followers[index]:
            needs[follower].discard(index)
            if not needs[follower]:
                heapq.heappush(ready, follower)
    if len(order) < len(nodes):
        index, seen = next(index for index, needed in enumerate(needs) if needed), set()
        while index not in seen:
            seen.add(index)
            index = min(needs[index])
        raise ModelError(
            f"the graph has a cycle through the value {quoted(label_of(nodes[index], by_output=True))}"
        )
    return [nodes[index] for index in order]

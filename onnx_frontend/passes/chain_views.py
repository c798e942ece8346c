"""Joins the views that descend from one tensor, such as the heads of Q, K and V, into one step."""

from __future__ import annotations

from dataclasses import dataclass

from onnx_frontend._graph.dims import Symbol
from onnx_frontend._graph.ir import Graph, Node, Value, origins_of
from onnx_frontend._graph.operator import newest
from onnx_frontend._graph.usage import VIEWS, users_in

_CHAINABLE = VIEWS | {"Split", "SplitHeads", "JoinHeads"}
_MAX_NODES = 32


@dataclass(eq=False)
class ViewChain:
    """The source writes it as a function of its own, whose layouts tensorlib remembers."""

    position: int
    nodes: list[Node]


def _is_view(node: Node) -> bool:
    if node.kind == "Gather":
        return (
            node[0].constant is None
            and node[1].constant is not None
            and node[1].rank == 0
            and node[0].dtype is node.output.dtype
        )
    return node.kind in _CHAINABLE and len(node.operands) == 1 and node[0].constant is None


def _as_step(chain: ViewChain, outputs: list[Value]) -> Node:
    settings = [each for node in chain.nodes for each in node.attributes.values()]
    flat = [item for each in settings for item in (each if isinstance(each, tuple) else [each])]
    sizes = tuple(dict.fromkeys(item for item in flat if isinstance(item, Symbol)))
    step = Node(
        newest("Views"), [chain.nodes[0][0]], {"chain": chain, "sizes": sizes}, origins_of(chain.nodes)
    )
    return step.producing(*outputs)


def chain_views(graph: Graph) -> None:
    """A chain runs where its first node did, so the sizes that it needs must be known by then."""
    users, defined_at = users_in(graph), dict[Value, int]()
    chains: dict[Node | None, ViewChain] = {}
    for position, node in enumerate(graph.nodes):
        if _is_view(node):
            chain = chains.get(node[0].producer)
            sizes_at = max((defined_at.get(leaf.value, -1) for leaf in node.leaves()), default=-1)
            if chain is None or sizes_at >= chain.position or len(chain.nodes) >= _MAX_NODES:
                chain = ViewChain(position, [])
            chain.nodes.append(node)
            chains[node] = chain
        defined_at.update(dict.fromkeys(node.outputs, position))
    nodes = []
    for node in graph.nodes:
        chain = chains.get(node)
        if chain is None or len(chain.nodes) == 1:
            nodes.append(node)
        elif node is chain.nodes[0]:
            made = [value for member in chain.nodes for value in member.outputs]
            escaping = [each for each in made if any(chains.get(user) is not chain for user in users[each])]
            nodes.append(_as_step(chain, escaping))
    graph.nodes = nodes

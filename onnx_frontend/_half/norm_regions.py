"""Finds decomposed norms and softmaxes by their outline, whatever the exporter's spelling."""

from __future__ import annotations

from collections.abc import Container

from onnx_frontend._half.flat_model import FlatModel, FlatNode

_SUMS = ("ReduceMean", "ReduceSum", "GlobalAveragePool")
_SUMS_OF_SQUARES = ("ReduceL2", "ReduceSumSquare")
_ARITHMETIC = (
    "Add", "Sub", "Mul", "Div", "Pow", "Neg", "Abs", "Sqrt", "Reciprocal", "Log", "Clip", "Max", "Relu",
    "Cast", "Identity", "Expand", "Reshape", "Unsqueeze", "Squeeze",
)  # fmt: skip


class _Regions:
    def __init__(self, flat: FlatModel, activations: Container[str]) -> None:
        self._flat, self._activations = flat, activations
        self.members: set[FlatNode] = set()
        # Sums, and what is computed from sums and constants alone.
        self._statistics: set[FlatNode] = set()
        for node in flat.nodes:
            sources = self._sources(node)
            is_derived = node.kind in _ARITHMETIC and sources and self._statistics.issuperset(sources)
            if is_derived or node.kind in _SUMS + _SUMS_OF_SQUARES:
                self._statistics.add(node)

    def _sources(self, node: FlatNode) -> list[FlatNode | None]:
        return [self._flat.producers.get(name) for name in node.inputs if name in self._activations]

    def _users(self, node: FlatNode) -> list[FlatNode]:
        return [user for name in node.outputs for user in self._flat.consumers[name]]

    def _is_growth(self, node: FlatNode | None) -> bool:
        if node is None:
            return False
        return node.kind in ("Pow", "Exp") or (node.kind == "Mul" and len(set(node.inputs)) == 1)

    def is_seed(self, node: FlatNode) -> bool:
        if node.kind in _SUMS:
            return any(map(self._is_growth, self._sources(node)))
        return node.kind in _SUMS_OF_SQUARES

    def _is_centring(self, node: FlatNode | None) -> bool:
        return (
            node is not None and node.kind == "Sub" and not self._statistics.isdisjoint(self._sources(node))
        )

    def grow(self, seed: FlatNode) -> None:
        pending = [seed]
        while pending:
            if (node := pending.pop()) in self.members:
                continue
            self.members.add(node)
            pending += [
                source
                for source in self._sources(node)
                if source
                and (source in self._statistics or self._is_centring(source) or self._is_growth(source))
            ]
            if node in self._statistics:
                for user in self._users(node):
                    if user in self._statistics or user.kind in ("Div", "Mul", "Sub"):
                        pending.append(user)
                    if user not in self._statistics and user.kind in ("Div", "Mul"):
                        self._add_affine(user)

    def _add_affine(self, node: FlatNode) -> None:
        """The scale and the shift that follow belong to the norm, which then rounds once."""
        chain = []
        for kind in ("Cast", "Mul", "Add"):
            users = self._users(node)
            if len(users) == 1 and users[0].kind == kind and len(self._sources(users[0])) == 1:
                chain.append(node := users[0])
        self.members.update(chain)


def norm_regions(flat: FlatModel, activations: Container[str]) -> set[FlatNode]:
    regions = _Regions(flat, activations)
    for node in filter(regions.is_seed, flat.nodes):
        regions.grow(node)
    return regions.members

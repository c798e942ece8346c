"""Counting n-grams of tokens, which are integers or strings."""

from __future__ import annotations

import itertools
from typing import Any, Literal

import tensorlib as tl
from onnx_frontend._building.builder import Builder
from onnx_frontend._graph.ir import Node, Value
from onnx_frontend._graph.operator import INTERNAL, InferredShape, expansion, op
from tensorlib import Tensor


@expansion("TfIdfVectorizer", since=9)
def tf_idf_vectorizer(
    builder: Builder,
    x: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: Literal["TF", "IDF", "TFIDF"],
    ngram_counts: tuple[int, ...],
    ngram_indexes: tuple[int, ...],
    pool_int64s: tuple[int, ...] = (),
    pool_strings: tuple[str, ...] = (),
    weights: tuple[float, ...] = (),
) -> Value:
    pool = tuple(builder.vocabulary.codes(pool_strings)) if x.stands_for else pool_int64s
    spans = itertools.pairwise((*ngram_counts, len(pool)))
    grams = [pool[at : at + n] for n, (start, end) in enumerate(spans, 1) for at in range(start, end, n)]
    if (
        len(grams) != len(ngram_indexes)
        or len(weights) not in (0, len(grams))
        or min(ngram_indexes, default=-1) < 0
    ):
        raise ValueError(
            f"its pool of {len(grams)} n-grams needs as many ngram_indexes, none negative, and weights"
        )
    if not 1 <= min_gram_length <= max_gram_length or max_skip_count < 0:
        raise ValueError(
            f"there are no n-grams of {min_gram_length} to {max_gram_length} with {max_skip_count} skips"
        )
    scales = tl.ones(max(ngram_indexes) + 1, dtype=tl.float32)
    if weights and mode != "TF":
        scales[list(ngram_indexes)] = weights
    return builder.node(
        "CountGrams",
        x,
        builder.constant(scales),
        vocabulary=_Vocabulary(grams, ngram_indexes),
        lengths=(min_gram_length, min(max_gram_length, len(ngram_counts))),
        skips=max_skip_count,
        is_binary=mode == "IDF",
    )


class _Vocabulary:
    """The output column of each n-gram."""

    def __init__(self, grams: list[tuple[int, ...]], columns: tuple[int, ...]) -> None:
        self.columns = dict(zip(grams, columns, strict=True))

    def find(self, tokens: list[int], length: int, gap: int) -> list[int]:
        grams = zip(*(tokens[i * gap :] for i in range(length)), strict=False)
        return [self.columns[gram] for gram in grams if gram in self.columns]


def _counts_shape(node: Node) -> InferredShape:
    width: Any = node[1].shape
    return None if node[0].shape is None else (*node[0].shape[:-1], *width)


@op("CountGrams", domain=INTERNAL, kernel="bincount", shape=_counts_shape, dtypes=lambda node: tl.float32)
def count_grams(
    x: Tensor,
    scales: Tensor,
    *,
    vocabulary: _Vocabulary,
    lengths: tuple[int, int],
    skips: int,
    is_binary: bool,
) -> Tensor:
    if x.ndim not in (1, 2):
        raise ValueError(f"the input must be a vector or a matrix, not of shape {list(x.shape)}")
    width, rows = scales.numel(), tl.atleast_2d(x)
    places = [
        row * width + column
        for row, tokens in enumerate(rows.tolist())
        for length in range(lengths[0], lengths[1] + 1)
        for gap in range(1, 2 if length == 1 else min(skips + 2, len(tokens)))
        for column in vocabulary.find(tokens, length, gap)
    ]
    counts = tl.bincount(tl.tensor(places, dtype=tl.int64), minlength=len(rows) * width)
    return (counts.clamp(max=1) if is_binary else counts).reshape(*x.shape[:-1], width) * scales

#!/usr/bin/env python3
"""The race of race_models.py, with its arguments, on a wider range of architectures."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import zoo
from race_models import Heat, main
from zoo import Feeds, Model, exported, pretrained

Loader = Callable[[], Any]
DISTILBERT, GPT2, T5 = "distilbert/distilbert-base-uncased", "distilbert/distilgpt2", "google-t5/t5-small"
CONVERTED, CONVERTED_BY_ORT = zoo.common_fp16(keep_io_types=True), zoo.ort_fp16(keep_io_types=True)


def seeded(family: str, task: str = "ForImageClassification", **settings: Any) -> Loader:
    """A model with random weights."""

    def load() -> Any:
        import transformers

        config = getattr(transformers, f"{family}Config")(**{"num_labels": 1000} | settings)
        return zoo.with_measured_statistics(getattr(transformers, family + task)(config), 1.0)

    return load


def vision(load: Loader, opset: int, fp16: zoo.Builder | None = None) -> Model:
    """Without a converter, the fp16 file is a half export."""
    fp32, half = (exported(load, ["logits"], zoo.IMAGE_AXES, opset, each) for each in (False, True))
    return Model(zoo.picture, fp32=fp32, fp16=fp16 or half)


def text(repo: str, kind: str, opset: int, fp16: zoo.Builder | None = None, **options: Any) -> Model:
    def call(net: Any, **inputs: Any) -> Any:
        return net(**inputs, **options)[0]

    fp32, half = (
        exported(pretrained(kind, repo), ["last_hidden_state"], zoo.TEXT_AXES, opset, each, call)
        for each in (False, True)
    )
    return Model(lambda: zoo.tokens(repo, 100), fp32=fp32, fp16=fp16 or half, int8=zoo.dynamic_int8)


def audio(load: Loader, name: str, *shape: int, **options: Any) -> Model:
    def noise() -> Feeds:
        return {name: np.random.default_rng(0).standard_normal(shape).astype(np.float32)}

    axes = {name: {0: "batch", len(shape) - 1: "time"}}
    return Model(noise, fp32=exported(load, ["logits"], axes, 17, **options), fp16=CONVERTED_BY_ORT)


def tagger() -> Any:
    """Two bidirectional LSTM layers and a GRU, as in a small speech recogniser."""
    from torch import nn

    layers = {
        "front": nn.Conv1d(80, 256, 5, 2, 2),
        "lstm": nn.LSTM(256, 256, 2, bidirectional=True, batch_first=True),
        "gru": nn.GRU(512, 384, batch_first=True),
        "labels": nn.Linear(384, 500),
    }
    return nn.ModuleDict(layers)


def tag(net: Any, frames: Any) -> Any:
    features = net.front(frames).relu().transpose(1, 2)
    return net.labels(net.gru(net.lstm(features)[0])[0]).log_softmax(-1)


efficientnet = seeded(
    "EfficientNet", width_coefficient=1.0, depth_coefficient=1.0, image_size=224, hidden_dim=1280
)
regnet = seeded("RegNet", hidden_sizes=[48, 104, 208, 440], depths=[1, 3, 6, 6], groups_width=8)
resnet18 = seeded("ResNet", layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512])

MODELS = {
    "distilbert": text(DISTILBERT, "AutoModel", 18),
    # TorchScript's half export of it is mistyped.
    "distilgpt2": text(GPT2, "AutoModel", 17, CONVERTED_BY_ORT, use_cache=False),
    "t5-small-encoder": text(T5, "T5EncoderModel", 14),
    "dinov2-small": vision(pretrained("AutoModel", "facebook/dinov2-small"), 17),
    "swin-tiny": vision(seeded("Swin"), 17),
    "convnext-tiny": vision(seeded("ConvNext"), 17),
    "segformer-b0": vision(seeded("Segformer", "ForSemanticSegmentation", num_labels=20), 17),
    "mobilevit-small": vision(seeded("MobileViT", image_size=224), 17, CONVERTED_BY_ORT),
    "efficientnet-b0": vision(efficientnet, 14, CONVERTED),
    "regnet-y-400mf": vision(regnet, 13, CONVERTED_BY_ORT),
    "resnet18": vision(resnet18, 13, CONVERTED),
    "wav2vec2": audio(pretrained("Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h"), "input_values", 1, 48000),
    "lstm-tagger": audio(tagger, "frames", 1, 80, 200, call=tag),
}
# ONNX Runtime's own error on DistilBERT's int8 file is 0.32.
HEATS = {f"{name}-fp16": Heat(1.1, 1e-2) for name in MODELS} | {
    "distilbert-int8": Heat(1.0, 0.4),
    "distilgpt2-int8": Heat(1.0, 0.15),
}


def files(model: str, variant: str) -> tuple[Path, Feeds]:
    return zoo.fetch(model, variant, MODELS), zoo.feeds(model, variant, MODELS)


if __name__ == "__main__":
    sys.exit(main(__file__, HEATS, files))

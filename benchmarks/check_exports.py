"""Export small seeded models with torch, and compare their results with ONNX Runtime's.

    python benchmarks/check_exports.py FOLDER [MODEL ...]

Each model is exported by the TorchScript and the dynamo exporter, and run in float32, in half and with static
int8 quantization. Files already in FOLDER are reused. Needs torch, transformers, onnxscript and onnxruntime.
"""

from __future__ import annotations

import argparse
import logging
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

import onnx_frontend

Feeds = dict[str, Any]
# Relative to the largest expected value. Half is compared with the float32 model. In int8, one last-bit
# difference can move an activation by a whole level, and that spreads.
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "int8": 5e-2}


def _image(rng: np.random.Generator) -> Feeds:
    return {"pixel_values": rng.standard_normal((2, 3, 64, 96), np.float32)}


def _text_pair(rng: np.random.Generator) -> Feeds:
    return {
        "input_ids": rng.integers(3, 200, (2, 11)),
        "attention_mask": (np.arange(11) < np.array([[11], [7]])).astype(np.int64),
        "decoder_input_ids": rng.integers(3, 200, (2, 6)),
    }


def _detr(library: Any) -> Any:
    backbone = library.ResNetConfig(
        embedding_size=16, hidden_sizes=[16, 32, 48, 64], depths=[1, 1, 1, 1], out_features=["stage3"]
    )
    config = library.DetrConfig(
        backbone_config=backbone, d_model=64, encoder_layers=2, decoder_layers=2, encoder_attention_heads=4,
        decoder_attention_heads=4, encoder_ffn_dim=128, decoder_ffn_dim=128, num_queries=10, init_std=0.1,
    )  # fmt: skip
    return library.DetrForObjectDetection(config)


def _t5(library: Any) -> Any:
    config = library.T5Config(
        vocab_size=200, d_model=64, d_kv=16, d_ff=128, num_layers=2, num_heads=4, use_cache=False,
        feed_forward_proj="gated-gelu", decoder_start_token_id=0, attn_implementation="eager",
    )  # fmt: skip
    return library.T5ForConditionalGeneration(config)


def _swin(library: Any) -> Any:
    config = library.SwinConfig(
        image_size=64,
        embed_dim=32,
        depths=[2, 2],
        num_heads=[2, 4],
        window_size=4,
        num_labels=20,
        attn_implementation="eager",
    )
    return library.SwinForImageClassification(config)


# DETR goes through scaled_dot_product_attention; the others spell attention out.
MODELS: dict[str, tuple[Callable[[Any], Any], Callable[[np.random.Generator], Feeds], list[str]]] = {
    "detr": (_detr, _image, ["logits", "pred_boxes"]),
    "t5": (_t5, _text_pair, ["logits"]),
    "swin": (_swin, _image, ["logits"]),
}


def export(name: str, exporter: str, path: Path) -> None:
    """The batch size is left open, and so are the lengths of texts."""
    import torch
    import transformers

    build, sample, outputs = MODELS[name]
    feeds = sample(np.random.default_rng(0))

    class Positional(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = build(transformers)

        def forward(self, *inputs: Any) -> tuple[Any, ...]:
            results = self.model(**dict(zip(feeds, inputs, strict=True)))
            return tuple(results[each] for each in outputs)

    torch.manual_seed(0)
    axes = {key: [0, 1] if array.ndim == 2 else [0] for key, array in feeds.items()}
    options: dict[str, Any] = {"dynamo": False, "opset_version": 17, "dynamic_axes": axes}
    if exporter == "dynamo":
        shapes = tuple(dict.fromkeys(each, torch.export.Dim.AUTO) for each in axes.values())
        options = {"dynamo": True, "dynamic_shapes": (shapes,), "external_data": False, "verbose": False}
    inputs = tuple(map(torch.from_numpy, feeds.values()))
    torch.onnx.export(
        Positional().eval(), inputs, path, input_names=list(feeds), output_names=outputs, **options
    )


def halve(source: Path, path: Path) -> None:
    """Inputs and outputs stay float32."""
    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), path)


def quantize(name: str, source: Path, path: Path) -> None:
    """QDQ, with uint8 activations and int8 weights, calibrated on seeded samples."""
    samples = (MODELS[name][1](np.random.default_rng(seed)) for seed in range(1, 5))

    class Samples(quantization.CalibrationDataReader):
        def get_next(self) -> Feeds | None:
            return next(samples, None)

    # Quantizing every operator would include the masks, whose range leaves no level for the scores.
    quantization.quantize_static(
        source, path, Samples(), per_channel=True, activation_type=quantization.QuantType.QUInt8,
        op_types_to_quantize=["Conv", "MatMul", "Gemm"],
    )  # fmt: skip


def reference(path: Path, feeds: Feeds) -> list[Any]:
    """Unoptimized, since ONNX Runtime's fused int8 kernels can saturate."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return list(onnxruntime.InferenceSession(path, options).run(None, feeds))


def check(name: str, exporter: str, precision: str, folder: Path) -> bool:
    """Prints one line, and returns whether the result is right."""
    source, path = (folder / f"{name}-{exporter}-{each}.onnx" for each in ("fp32", precision))
    if not source.exists():
        export(name, exporter, source)
    if precision == "fp16" and not path.exists():
        halve(source, path)
    if precision == "int8" and not path.exists():
        quantize(name, source, path)
    feeds = MODELS[name][1](np.random.default_rng(9))
    expected = reference(path if precision == "int8" else source, feeds)
    try:
        session = onnx_frontend.InferenceSession(path)
        results = session.run(None, feeds)
    except (onnx_frontend.ModelError, onnx_frontend.InputError) as refusal:
        print(f"{path.stem}: REFUSED: {refusal}", flush=True)
        return False
    error = np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in zip(results, expected, strict=True)])
    plan, is_right = session.explain(), bool(error <= TOLERANCES[precision])
    steps = Counter(step.op for step in plan.steps)
    print(
        f"{path.stem}: {'right' if is_right else 'WRONG'}, error {error:.1e}, {steps.total()} steps, "
        f"{plan.inserted_casts} inserted Casts, {steps['ScaledAttention']} fused attentions, "
        f"{steps['Softmax']} lone softmaxes",
        flush=True,
    )
    return is_right


def main() -> int:
    """Exits with 0 if every result is right."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"there is no model named {min(unknown)}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    outcomes = [
        check(name, exporter, precision, arguments.folder)
        for name in arguments.models
        for exporter in ("torchscript", "dynamo")
        for precision in TOLERANCES
    ]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())

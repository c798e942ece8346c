"""Real ONNX models and their inputs, built on demand into a cache directory.

    python zoo.py                       # build everything
    python zoo.py minilm vit/fp16       # one model, or one variant of it

The cache is $ZOO (default ~/.cache/tensorlib-zoo). Reading it needs only numpy;
building needs torch, transformers, onnx, onnxscript, onnxruntime and onnxconverter-common.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray]


@dataclass(frozen=True)
class Job:
    """What a builder is given: where to write, example inputs, and the fp32 model on request."""

    out: Path
    inputs: Feeds
    fp32: Callable[[], Path]


Builder = Callable[[Job], None]


class Model:
    """A function making the inputs, and one builder for each variant."""

    def __init__(self, inputs: Callable[[], Feeds], **variants: Builder) -> None:
        self.inputs = inputs
        self.variants = variants


Table = Mapping[str, Model]


# The cache


def fetch(name: str, variant: str = "fp32", table: Table | None = None) -> Path:
    """Return the path of a model, building it first if it is missing."""
    model = (table or MODELS)[name]
    build = model.variants[variant]
    root = Path(os.environ.get("ZOO", "~/.cache/tensorlib-zoo")).expanduser()
    path = root / name / variant / "model.onnx"
    if path.exists():
        return path
    root.joinpath(name).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root / name, prefix=".") as scratch:
        staged = Path(scratch, variant)
        staged.mkdir()
        inputs = model.inputs() if variant == "fp32" else feeds(name, "fp32", table)
        build(Job(staged / path.name, inputs, lambda: fetch(name, "fp32", table)))
        np.savez(staged / "feeds.npz", **as_declared(inputs, staged / path.name))
        try:
            staged.rename(path.parent)
        except OSError:
            if not path.exists():  # otherwise a concurrent build finished first
                raise
    return path


def feeds(name: str, variant: str = "fp32", table: Table | None = None) -> Feeds:
    """Return the model's inputs, in the dtypes this variant declares."""
    with np.load(fetch(name, variant, table).with_name("feeds.npz")) as archive:
        return dict(archive)


def as_declared(inputs: Feeds, path: Path) -> Feeds:
    import onnx

    declared = {i.name: i.type.tensor_type.elem_type for i in onnx.load(path).graph.input}
    to_numpy = onnx.helper.tensor_dtype_to_np_dtype
    return {name: value.astype(to_numpy(declared[name])) for name, value in inputs.items()}


# Ways to obtain a model


def download(repo: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repo, file))


def published(repo: str, file: str) -> Builder:
    """The file exactly as it is on the Hugging Face Hub."""

    def build(job: Job) -> None:
        shutil.copyfile(download(repo, file), job.out)

    return build


def exported(
    load: Callable[[], Any],
    outputs: Sequence[str],
    axes: Mapping[str, Mapping[int, str]],
    opset: int,
    half: bool = False,
    call: Callable[..., Any] = lambda net, **inputs: net(**inputs)[0],
) -> Builder:
    """Export `call(load(), **inputs)`: by TorchScript below opset 18, by dynamo from there on."""

    def build(job: Job) -> None:
        import torch

        class Wrapper(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.net = load()

            def forward(self, *args: torch.Tensor) -> Any:
                return call(self.net, **dict(zip(job.inputs, args, strict=True)))

        torch.manual_seed(0)
        dtype = torch.float16 if half else torch.float32
        module = Wrapper().eval().to(dtype)
        args = [torch.from_numpy(value) for value in job.inputs.values()]
        args = [arg.to(dtype) if arg.is_floating_point() else arg for arg in args]
        options: dict[str, Any] = {"dynamo": False, "dynamic_axes": axes}
        if opset >= 18:  # dynamo would freeze a batch axis traced at size 1
            args = [torch.cat([arg, arg]) if len(arg) == 1 else arg for arg in args]
            shapes = (tuple(axes.get(name) for name in job.inputs),)
            options = {"dynamic_shapes": shapes, "external_data": False, "verbose": False}
        with torch.no_grad():
            torch.onnx.export(
                module, tuple(args), job.out, input_names=list(job.inputs),
                output_names=list(outputs), opset_version=opset, **options,
            )  # fmt: skip

    return build


def common_fp16(**options: Any) -> Builder:
    """Convert with onnxconverter-common."""

    def build(job: Job) -> None:
        import onnx
        from onnxconverter_common.float16 import convert_float_to_float16

        onnx.save(convert_float_to_float16(onnx.load(job.fp32()), **options), job.out)

    return build


def ort_fp16(**options: Any) -> Builder:
    """Convert with onnxruntime's converter, which may leave the nodes out of topological order."""

    def build(job: Job) -> None:
        import onnx
        from onnxruntime.transformers.float16 import convert_float_to_float16

        onnx.save(convert_float_to_float16(onnx.load(job.fp32()), **options), job.out)

    return build


def dynamic_int8(job: Job) -> None:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    # The quantizer writes scratch files beside its input, so it gets a private copy.
    source = shutil.copyfile(job.fp32(), job.out.parent.with_suffix(".onnx"))
    quantize_dynamic(source, job.out, weight_type=QuantType.QInt8)


def blocked_int4(job: Job) -> None:
    """Four-bit weights in com.microsoft.MatMulNBits nodes."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(str(job.fp32()), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(job.out))


def fused_bert_fp16(job: Job) -> None:
    """Fuse into com.microsoft operators, then convert to fp16."""
    from onnxruntime.transformers.optimizer import optimize_model

    model = optimize_model(str(job.fp32()), model_type="bert", opt_level=0)
    model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(job.out))


def pretrained(kind: str, repo: str, **options: Any) -> Callable[[], Any]:
    def load() -> Any:
        import transformers

        return getattr(transformers, kind).from_pretrained(repo, dtype="float32", **options)

    return load


# Inputs

TEXT = (
    "The harbour town wakes long before sunrise. Fishing boats slip past the lighthouse while the "
    "baker lights her ovens, and by six o'clock the market square smells of bread, salt and "
    "diesel. Visitors usually come for the cliffs, which rise ninety metres above the water, but "
    "most of them remember the people instead. In 1953 a winter storm carried away half of the sea "
    "wall, and the whole town rebuilt it by hand in a single summer. The school was closed so that "
    "the children could carry stones. Today their grandchildren run the ferry, the museum and the "
    "only hotel, and every August they hold a festival with music, races and far too much food. "
    "Nobody who has seen it forgets the lanterns drifting out on the evening tide."
)
PHONEMES = "ðə hˈɑːɹbɚ tˈaʊn wˈeɪks lˈɔŋ bᵻfˌɔːɹ sˈʌnɹaɪz."
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def tokens(repo: str, *lengths: int) -> Feeds:
    """One row of TEXT for each length, padded to 128 tokens."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(repo)
    ids = np.full((len(lengths), 128), tokenizer.pad_token_id or 0, np.int64)
    for row, length in zip(ids, lengths, strict=True):
        row[:length] = tokenizer(TEXT, truncation=True, max_length=length)["input_ids"]
    mask = np.arange(128) < np.array(lengths)[:, None]
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}


def picture(batch: int = 1, seed: int = 0) -> Feeds:
    """Normalised 224x224 pictures with a photograph's 1/f spectrum and correlated colours."""
    noise = np.random.default_rng(seed).standard_normal((batch, 4, 224, 224))
    frequency = np.hypot(np.fft.fftfreq(224)[:, None], np.fft.rfftfreq(224))
    planes = np.fft.irfft2(np.fft.rfft2(noise) / np.maximum(frequency, 1 / 224))
    rgb = planes[:, :1] + 0.4 * planes[:, 1:]
    return {"pixel_values": (rgb / rgb.std()).clip(-2, 2).astype(np.float32)}


def speech() -> np.ndarray:
    """The first sentence of TEXT at 16 kHz, spoken by the piper model."""
    from onnxruntime import InferenceSession

    wave = InferenceSession(fetch("piper")).run(None, feeds("piper"))[0].ravel()
    return np.fft.irfft(np.fft.rfft(wave), len(wave) * 16000 // 22050).astype(np.float32)


def minilm_inputs() -> Feeds:
    inputs = tokens(MINILM, 100)
    return inputs | {"token_type_ids": np.zeros_like(inputs["input_ids"])}


def piper_inputs() -> Feeds:
    table = json.loads(download(PIPER[0], PIPER[1] + ".json").read_bytes())["phoneme_id_map"]
    ids = [table[symbol][0] for symbol in "_".join(f"^{PHONEMES}$")]
    no_noise = np.array([0, 1, 0], np.float32)
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": no_noise}


def whisper_inputs() -> Feeds:
    from transformers import WhisperFeatureExtractor

    features = WhisperFeatureExtractor()(np.tile(speech(), 8), sampling_rate=16000)
    return {"input_features": np.asarray(features["input_features"], np.float32)}


# Models with seeded random weights


def with_measured_statistics(net: Any, largest_bias: float) -> Any:
    """BatchNorm statistics are measured on pictures, so activations keep a trained net's scale."""
    import torch

    for layer in net.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.5, 1.0)
            torch.nn.init.uniform_(layer.bias, 0.0, largest_bias)
    with torch.no_grad():
        net.train()(torch.from_numpy(picture(8, seed=1)["pixel_values"]))
    return net


def mobilenetv2() -> Any:
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    config = MobileNetV2Config(num_labels=1000, tf_padding=False)
    return with_measured_statistics(MobileNetV2ForImageClassification(config), 1.5)


def modernbert() -> Any:
    """ModernBERT-base, cut to six layers."""
    from transformers import ModernBertConfig, ModernBertModel

    return ModernBertModel(ModernBertConfig(num_hidden_layers=6))


def tacotron2() -> Any:
    """Tacotron 2's decoder at the sizes in Shen et al. 2018, without dropout."""
    from torch import nn

    return nn.ModuleDict({
        "prenet": nn.Sequential(
            nn.Linear(80, 256, bias=False), nn.ReLU(), nn.Linear(256, 256, bias=False), nn.ReLU()
        ),
        "attention_lstm": nn.LSTM(256 + 512, 1024),
        "query": nn.Linear(1024, 128, bias=False),
        "location_filters": nn.Conv1d(2, 32, 31, padding=15, bias=False),
        "location": nn.Linear(32, 128, bias=False),
        "score": nn.Linear(128, 1, bias=False),
        "decoder_lstm": nn.LSTM(1024 + 512, 1024),
        "frame": nn.Linear(1024 + 512, 80),
        "stop": nn.Linear(1024 + 512, 1),
    })  # fmt: skip


def tacotron2_step(net: Any, **x: Any) -> tuple[Any, ...]:
    import torch

    def cell(name: str, *parts: Any) -> list[Any]:
        state = x[f"{name}_hidden"][None], x[f"{name}_cell"][None]
        return [s.squeeze(0) for s in net[f"{name}_lstm"](torch.cat(parts, 1)[None], state)[1]]

    h1, c1 = cell("attention", net.prenet(x["decoder_input"]), x["attention_context"])
    history = torch.stack([x["attention_weights"], x["attention_weights_cum"]], 1)
    location = net.location(net.location_filters(history).transpose(1, 2))
    scores = net.score(torch.tanh(net.query(h1)[:, None] + location + x["processed_memory"]))
    weights = scores.squeeze(2).masked_fill(x["mask"], -torch.inf).softmax(1)
    context = (weights[:, None] @ x["memory"]).squeeze(1)
    h2, c2 = cell("decoder", h1, context)
    both, total = torch.cat([h2, context], 1), x["attention_weights_cum"] + weights
    return net.frame(both), net.stop(both), h1, c1, h2, c2, weights, total, context


def tacotron2_inputs() -> Feeds:
    """The middle of an utterance of 120 symbols, padded to 128."""
    rng = np.random.default_rng(0)
    position = np.arange(128)[None]
    focus = np.exp(-0.5 * (position - 40) ** 2)
    inputs = {
        "decoder_input": rng.normal(-5, 2, (1, 80)),
        **{name: rng.normal(0, 0.3, (1, 1024)) for name in TACOTRON_STATE[:4]},
        "attention_weights": focus / focus.sum(),
        "attention_weights_cum": rng.uniform(3, 8, (1, 128)) * (position <= 40),
        "attention_context": rng.normal(0, 0.3, (1, 512)),
        "memory": rng.normal(0, 0.3, (1, 128, 512)),
        "processed_memory": rng.normal(0, 1, (1, 128, 128)),
    }
    return {k: v.astype(np.float32) for k, v in inputs.items()} | {"mask": position >= 120}


# One decoding step of a language model


def smollm2_step(net: Any, input_ids: Any, attention_mask: Any, position_ids: Any, **past: Any) -> Any:
    from transformers import DynamicCache

    cache, flat = DynamicCache(), list(past.values())
    for index, (keys, values) in enumerate(zip(flat[::2], flat[1::2], strict=True)):
        cache.update(keys[:, :, :0], values[:, :, :0], index)
        cache.layers[index].keys, cache.layers[index].values = keys, values
    logits = net(input_ids, attention_mask, position_ids, cache).logits
    return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def smollm2_inputs() -> Feeds:
    """Token 128 of TEXT, with the keys and values of the 127 before it."""
    import torch

    text = tokens(SMOLLM2, 128)
    ids = text["input_ids"]
    with torch.no_grad():
        cache = smollm2()(torch.from_numpy(ids[:, :-1]), logits_to_keep=1).past_key_values
    past = (tensor.numpy() for layer in cache.layers for tensor in (layer.keys, layer.values))
    step = text | {"input_ids": ids[:, -1:], "position_ids": np.array([[127]])}
    return step | dict(zip(PAST, past, strict=True))


# The table

MINILM = "Xenova/all-MiniLM-L6-v2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH, SEQUENCE = {0: "batch"}, {0: "batch", 1: "sequence"}
IMAGE_AXES = {"pixel_values": BATCH, "logits": BATCH}
TEXT_AXES = dict.fromkeys(["input_ids", "attention_mask", "last_hidden_state"], SEQUENCE)
PAST = [f"past_key_values.{layer}.{kind}" for layer in range(30) for kind in ("key", "value")]
PRESENT = [name.replace("past_key_values", "present") for name in PAST]
STEP_AXES = {
    "attention_mask": {0: "batch", 1: "total"},
    **dict.fromkeys(["input_ids", "position_ids", "logits"], SEQUENCE),
    **{name: {0: "batch", 2: "past"} for name in PAST},
    **{name: {0: "batch", 2: "total"} for name in PRESENT},
}
TACOTRON_STATE = [
    "attention_hidden", "attention_cell", "decoder_hidden", "decoder_cell",
    "attention_weights", "attention_weights_cum", "attention_context",
]  # fmt: skip
TACOTRON_OUTPUTS = ["decoder_output", "gate_prediction", *(f"out_{s}" for s in TACOTRON_STATE)]
TACOTRON_AXES = {
    **dict.fromkeys(["decoder_input", *TACOTRON_STATE], BATCH),
    **dict.fromkeys([*TACOTRON_STATE[4:6], "memory", "processed_memory", "mask"], SEQUENCE),
}

vit = pretrained("ViTForImageClassification", "google/vit-base-patch16-224")
resnet50 = pretrained("ResNetForImageClassification", "microsoft/resnet-50")
# Traced on one token, the default attention gives a graph that accepts only one token.
smollm2 = pretrained("AutoModelForCausalLM", SMOLLM2, attn_implementation="eager")


def whisper_encoder() -> Any:
    return pretrained("WhisperModel", "openai/whisper-tiny")().encoder


MODELS: dict[str, Model] = {
    "minilm": Model(
        minilm_inputs,
        fp32=published(MINILM, "onnx/model.onnx"),
        fp16=ort_fp16(keep_io_types=True),
        int8=published(MINILM, "onnx/model_quantized.onnx"),
        fused_fp16=fused_bert_fp16,
        mistyped_fp16=common_fp16(keep_io_types=True),  # leaves a Cast to float among halves
    ),
    "vit": Model(
        picture,
        fp32=exported(vit, ["logits"], IMAGE_AXES, opset=17),
        fp16=exported(vit, ["logits"], IMAGE_AXES, opset=17, half=True),
    ),
    "resnet50": Model(
        picture,
        fp32=exported(resnet50, ["logits"], IMAGE_AXES, opset=14),
        fp16=common_fp16(keep_io_types=True),
    ),
    "mobilenetv2": Model(
        picture,
        fp32=exported(mobilenetv2, ["logits"], IMAGE_AXES, opset=18),
        fp16=common_fp16(),
    ),
    "smollm2-decode": Model(
        smollm2_inputs,
        fp32=exported(smollm2, ["logits", *PRESENT], STEP_AXES, opset=14, call=smollm2_step),
        fp16=ort_fp16(),
        exported_fp16=exported(smollm2, ["logits", *PRESENT], STEP_AXES, 14, half=True, call=smollm2_step),
        q4=blocked_int4,
    ),
    "tacotron2-decoder-step": Model(
        tacotron2_inputs,
        fp32=exported(tacotron2, TACOTRON_OUTPUTS, TACOTRON_AXES, opset=11, call=tacotron2_step),
        fp16=common_fp16(),
    ),
    "modernbert": Model(
        lambda: tokens(MINILM, 100),  # any vocabulary suits random weights
        fp32=exported(modernbert, ["last_hidden_state"], TEXT_AXES, opset=17),
        int8=dynamic_int8,
    ),
    "piper": Model(piper_inputs, fp32=published(*PIPER), fp16=ort_fp16(keep_io_types=True)),
    "whisper-encoder": Model(
        whisper_inputs,
        fp32=exported(whisper_encoder, ["last_hidden_state"], {"input_features": BATCH}, opset=20),
        fp16=ort_fp16(keep_io_types=True),
    ),
}


def main(names: Sequence[str], table: Table = MODELS) -> None:
    known = [f"{name}/{variant}" for name in table for variant in table[name].variants]
    if unknown := set(names) - {*table, *known}:
        sys.exit(f"unknown: {', '.join(sorted(unknown))}\nknown: {', '.join(known)}")
    for item in names or table:
        name, _, chosen = item.partition("/")
        for variant in [chosen] if chosen else table[name].variants:
            print(fetch(name, variant, table), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

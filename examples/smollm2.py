"""Chat with SmolLM2 in half precision: `python examples/smollm2.py "Why is the sky blue?"`.

The weights and the cache are half. The activations are small, and stay float32: rounding the residual stream
in every layer would cause most of the error.

This needs `pip install ".[notebooks]"` in the checkout, and downloads 270 MB once.
"""

import json
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import tensorlib as tl
from tensorlib.nn import functional as F

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
SWIGLU = tl.Formula("silu(gate) * up", "gate", "up")
ATTEND = partial(
    F.scaled_dot_product_attention, is_causal=True, enable_gqa=True, out_dtype=tl.float32, products="auto"
)


class Layer:
    def __init__(self, config: dict[str, Any], weights: dict[str, tl.Tensor], prefix: str) -> None:
        def packed(*names: str) -> tl.PackedWeight:  # projections of one input become one product
            joined = tl.cat([weights[f"{prefix}.{name}_proj.weight"] for name in names])
            return tl.pack_linear_weight(joined, products="auto")

        self.heads, self.key_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self.width, self.eps = config["hidden_size"], config["rms_norm_eps"]
        self.attention_norm = weights[f"{prefix}.input_layernorm.weight"]
        self.mlp_norm = weights[f"{prefix}.post_attention_layernorm.weight"]
        self.qkv, self.output = packed("self_attn.q", "self_attn.k", "self_attn.v"), packed("self_attn.o")
        self.gate_up, self.down = packed("mlp.gate", "mlp.up"), packed("mlp.down")
        # Only attention changes its shapes from token to token.
        self.project, self.mix = tl.record(self._project), tl.record(self._mix)

    def _project(self, x: tl.Tensor, cos: tl.Tensor, sin: tl.Tensor) -> tuple[tl.Tensor, ...]:
        """The queries, keys and values."""
        rotating = self.heads + self.key_heads
        qkv = F.linear(F.rms_norm(x, self.width, self.attention_norm, self.eps), self.qkv)
        qkv = qkv.view(len(x), rotating + self.key_heads, -1).transpose(0, 1)
        qk = F.rotary_embedding(qkv[:rotating], cos, sin)
        return qk[: self.heads], qk[self.heads :], qkv[rotating:]

    def _mix(self, x: tl.Tensor, attended: tl.Tensor) -> tl.Tensor:
        x = F.linear(attended.transpose(0, 1).reshape(len(x), -1), self.output, residual=x)
        gate, up = F.linear(F.rms_norm(x, self.width, self.mlp_norm, self.eps), self.gate_up).chunk(2, -1)
        return F.linear(SWIGLU(gate, up), self.down, residual=x)

    def __call__(
        self,
        x: tl.Tensor,
        cos: tl.Tensor,
        sin: tl.Tensor,
        cache: Sequence[tl.Tensor],
        start: int,
        wanted: int,
    ) -> tl.Tensor:
        """Caches all the tokens of x, and gives the results of the last `wanted`."""
        (keys, values), count = cache, len(x)
        queries, new_keys, new_values = self.project(x, cos, sin)
        keys.narrow(1, start, count).copy_(new_keys)
        values.narrow(1, start, count).copy_(new_values)
        seen = keys.narrow(1, 0, start + count), values.narrow(1, 0, start + count)
        if wanted < count:
            x, queries = x[-wanted:], queries[:, -wanted:]
        return self.mix(x, ATTEND(queries, *seen, causal_offset=start + count - wanted))


class Llama:
    def __init__(self, config: dict[str, Any], weights: dict[str, tl.Tensor]) -> None:
        self.config = config
        self.embeddings, self.norm = weights["model.embed_tokens.weight"], weights["model.norm.weight"]
        self.head = tl.pack_linear_weight(weights.get("lm_head.weight", self.embeddings))
        self.layers = [
            Layer(config, weights, f"model.layers.{i}") for i in range(config["num_hidden_layers"])
        ]

    def generate(self, prompt: list[int], limit: int) -> Iterator[tuple[int, tl.Tensor]]:
        """Up to `limit` greedy tokens, each with the logits that chose it."""
        config, length = self.config, len(prompt) + limit
        depth = config["hidden_size"] // config["num_attention_heads"]
        rates = config["rope_theta"] ** -(tl.arange(0, depth, 2, dtype=tl.float64) / depth)
        angles = tl.arange(length)[:, None] * tl.cat([rates, rates])
        cos, sin = angles.cos().float(), angles.sin().float()
        shape = 2, config["num_key_value_heads"], length, depth
        caches = [tl.empty(shape, dtype=self.embeddings.dtype).unbind() for _ in self.layers]
        tokens, start = prompt, 0
        for _ in range(limit):
            x, end = F.embedding(tl.tensor(tokens), self.embeddings).float(), start + len(tokens)
            rotation = cos[start:end], sin[start:end]
            for layer, cache in zip(self.layers, caches, strict=True):
                x = layer(x, *rotation, cache, start, wanted=1 if layer is self.layers[-1] else len(tokens))
            last = F.rms_norm(x[-1], config["hidden_size"], self.norm, config["rms_norm_eps"])
            logits = F.linear(last, self.head)
            tokens, start = [int(logits.argmax())], end
            yield tokens[0], logits


def load() -> tuple[Llama, Any]:
    """The model and its tokenizer."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())
    weights = tl.safetensors.load_file(hf_hub_download(REPOSITORY, "model.safetensors"), dtype=tl.float16)
    return Llama(config, weights), Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))


def chat_prompt(question: str) -> str:
    return f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"


def main() -> None:
    from tokenizers.decoders import DecodeStream

    model, tokenizer = load()
    prompt = tokenizer.encode(chat_prompt(" ".join(sys.argv[1:]) or "Why is the sky blue?")).ids
    stream = DecodeStream(skip_special_tokens=True)  # a character may take several tokens
    for token, _ in model.generate(prompt, limit=256):
        if token == model.config["eos_token_id"]:
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()

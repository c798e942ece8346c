import runpy
from pathlib import Path

import numpy as np
import pytest
from support.nn_cases import attend, causal_mask, normal, rotate, sigmoid

import tensorlib as tl

EXAMPLE = Path(__file__).parents[2] / "examples" / "smollm2.py"
CONFIG = {
    "hidden_size": 24, "num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 2,
    "rms_norm_eps": 1e-5, "rope_theta": 100,
}  # fmt: skip
LAYER_SHAPES = {
    "input_layernorm": (24,), "post_attention_layernorm": (24,), "self_attn.q_proj": (24, 24),
    "self_attn.k_proj": (12, 24), "self_attn.v_proj": (12, 24), "self_attn.o_proj": (24, 24),
    "mlp.gate_proj": (40, 24), "mlp.up_proj": (40, 24), "mlp.down_proj": (24, 40),
}  # fmt: skip
SHAPES = {
    "embed_tokens": (50, 24),
    "norm": (24,),
    **{f"layers.{i}.{name}": shape for i in range(2) for name, shape in LAYER_SHAPES.items()},
}


def reference_logits(weights, tokens):
    """The whole sequence at once, with no cache."""

    def norm(x, gain):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * gain

    count, x = len(tokens), weights["embed_tokens"][tokens]
    angles = np.outer(np.arange(count), np.tile(100 ** -(np.arange(3) / 3), 2))
    for i in range(2):
        layer = {name: weights[f"layers.{i}.{name}"].T for name in LAYER_SHAPES}
        h = norm(x, layer["input_layernorm"])
        q, k, v = (
            (h @ layer[f"self_attn.{name}_proj"]).reshape(count, -1, 6).swapaxes(0, 1) for name in "qkv"
        )
        q, k = (rotate(each, np.cos(angles), np.sin(angles)) for each in (q, k))
        attended = attend(q, k, v, causal_mask(count, count)).swapaxes(0, 1).reshape(count, -1)
        x = x + attended @ layer["self_attn.o_proj"]
        h = norm(x, layer["post_attention_layernorm"])
        gate = h @ layer["mlp.gate_proj"]
        x = x + (gate * sigmoid(gate) * (h @ layer["mlp.up_proj"])) @ layer["mlp.down_proj"]
    return norm(x, weights["norm"]) @ weights["embed_tokens"].T


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 1e-2), ("float32", 1e-5)])
def test_cached_generation_matches_float64(dtype, tolerance):
    arrays = {
        name: normal(shape, dtype, seed) / (5 if len(shape) == 2 else 1)
        for seed, (name, shape) in enumerate(SHAPES.items())
    }
    weights = {f"model.{name}.weight": tl.from_numpy(array) for name, array in arrays.items()}
    prompt = [3, 1, 4, 1, 5]
    tokens, logits = zip(*runpy.run_path(EXAMPLE)["Llama"](CONFIG, weights).generate(prompt, 8), strict=True)
    wide = {name: array.astype(float) for name, array in arrays.items()}
    want = reference_logits(wide, [*prompt, *tokens[:-1]])[-8:]
    np.testing.assert_allclose(tl.stack(logits).numpy(), want, atol=tolerance)
    assert list(tokens) == want.argmax(-1).tolist()

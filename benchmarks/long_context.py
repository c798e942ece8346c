"""One decoding step with a bound cache, against the time that reading its weights and its cache once takes.

usage: long_context.py [TOKENS]
The model has SmolLM2-135M's sizes, random half weights, and GroupQueryAttention.
"""

from __future__ import annotations

import itertools
import statistics
import sys

import limits
import numpy as np
import onnx.parser
from engines import seconds_per_call, show

from onnx_frontend import InferenceSession, OrtValue

LAYERS, WIDTH, HEADS, KEY_HEADS, DEPTH, INNER, WORDS = 30, 576, 9, 3, 64, 1536, 49152
GOAL = 1.25
LAYER = """
    n# = SimplifiedLayerNormalization(x#, gain)
    q# = MatMul(n#, wq#)  k# = MatMul(n#, wk#)  v# = MatMul(n#, wv#)
    a#, new_keys#, new_values# = com.microsoft.GroupQueryAttention<num_heads=9, kv_num_heads=3, do_rotary=1>(
        q#, k#, v#, keys#, values#, last, total, cos, sin)
    o# = MatMul(a#, wo#)  r# = Add(x#, o#)  m# = SimplifiedLayerNormalization(r#, gain)
    g# = MatMul(m#, wg#)  u# = MatMul(m#, wu#)  s# = Sigmoid(g#)  t# = Mul(g#, s#)  h# = Mul(t#, u#)
    d# = MatMul(h#, wd#)  x@ = Add(r#, d#)
"""
CACHES = [f"{kind}{layer}" for layer in range(LAYERS) for kind in ("keys", "values")]
rng = np.random.default_rng(0)


def noise(*shape: int) -> np.ndarray:
    return (rng.standard_normal(shape, np.float32) * shape[0] ** -0.5).astype(np.float16)


def decoder(room: int) -> tuple[onnx.ModelProto, int]:
    """The model, and the bytes of its weights."""
    pasts = ", ".join(f"float16[1, {KEY_HEADS}, T, {DEPTH}] {name}" for name in CACHES)
    presents = ", ".join(f"float16[] new_{name}" for name in CACHES)
    layers = "".join(LAYER.replace("#", str(i)).replace("@", str(i + 1)) for i in range(LAYERS))
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 17, "com.microsoft": 1]>
        step (float16[1, N, {WIDTH}] x0, int32[1] last, int32 total, {pasts}) => (float16[] y, {presents})
        {{ {layers} y = MatMul(x{LAYERS}, words) }}""")
    columns = {"q": WIDTH, "k": KEY_HEADS * DEPTH, "v": KEY_HEADS * DEPTH, "o": WIDTH, "g": INNER, "u": INNER}
    shapes = {name: (WIDTH, count) for name, count in columns.items()} | {"d": (INNER, WIDTH)}
    weights = {f"w{name}{i}": noise(*shape) for name, shape in shapes.items() for i in range(LAYERS)}
    weights["words"] = noise(WIDTH, WORDS)
    angles = np.outer(np.arange(room), 1e5 ** -np.linspace(0, 1, DEPTH // 2))
    others = {"gain": np.ones(WIDTH), "cos": np.cos(angles), "sin": np.sin(angles)}
    for name, array in (weights | others).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype(np.float16), name))
    return model, sum(each.nbytes for each in weights.values())


def main(tokens: int) -> int:
    model, nbytes = decoder(tokens + 96)
    session = InferenceSession(model)
    binding = session.io_binding()
    binding.bind_cpu_input("x0", noise(1, 1, WIDTH))
    binding.bind_output("y")
    for name in CACHES:
        cache = OrtValue.ortvalue_from_numpy(noise(1, KEY_HEADS, tokens + 96, DEPTH))
        binding.bind_ortvalue_input(name, cache)
        binding.bind_ortvalue_output(f"new_{name}", cache)
    nbytes += len(CACHES) * KEY_HEADS * tokens * DEPTH * 2
    reading = nbytes / limits.best_rate(limits.build().read_all, 1 << 26, 1 << 28)
    lengths = itertools.cycle(range(tokens - 48, tokens + 48))

    def decode() -> None:
        total = np.array(next(lengths), np.int32)
        binding.bind_cpu_input("last", total.reshape(1) - 1)
        binding.bind_cpu_input("total", total)
        session.run_with_iobinding(binding)

    step = statistics.median(seconds_per_call(decode) for _ in range(15))
    print(f"{tokens} tokens: {show(step)}, {step / reading:.2f} times {show(reading)} (goal {GOAL})")
    return int(step > GOAL * reading)


if __name__ == "__main__":
    raise SystemExit(main(int(sys.argv[1]) if sys.argv[1:] else 4000))

"""Check the SmolLM2 example's greedy tokens against transformers in float32, and compare their speeds.

This needs torch and transformers, beside what the example needs.
"""

import argparse
import functools
import runpy
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

import tensorlib as tl

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "smollm2.py"))
QUESTIONS = [
    "Why is the sky blue?",
    "Write a Python function that reverses a string.",
    "Give me three tips for a good night's sleep.",
    "Tell me a story about a lighthouse keeper.",
]
CHECKED_TOKENS = 20

Generate = Callable[[list[int], int], Iterator[int]]


@torch.inference_mode()
def torch_tokens(model: Any, prompt: list[int], limit: int) -> Iterator[int]:
    """A bare greedy loop with a KV cache, which spares PyTorch the overhead of `generate`."""
    tokens, cache = prompt, None
    for _ in range(limit):
        output = model(torch.tensor([tokens]), past_key_values=cache, use_cache=True, logits_to_keep=1)
        tokens, cache = [int(output.logits[0, -1].argmax())], output.past_key_values
        yield tokens[0]


def torch_engine(dtype: torch.dtype) -> Generate:
    return functools.partial(
        torch_tokens, AutoModelForCausalLM.from_pretrained(EXAMPLE["REPOSITORY"], dtype=dtype)
    )


def timed(generate: Generate, prompt: list[int], limit: int) -> tuple[float, float]:
    """Seconds to the first token, and tokens per second after it."""
    start = time.perf_counter()
    times = [time.perf_counter() for _ in generate(prompt, limit)]
    return times[0] - start, (limit - 1) / (times[-1] - times[0])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=tl.get_num_threads())
    parser.add_argument("--tokens", type=int, default=64, help="tokens generated in each timed run")
    parser.add_argument("--check-only", action="store_true", help="compare the tokens, and time nothing")
    arguments = parser.parse_args()
    if arguments.tokens < 2:
        parser.error("--tokens must be at least 2")
    tl.set_num_threads(arguments.threads)
    torch.set_num_threads(arguments.threads)

    model, tokenizer = EXAMPLE["load"]()
    prompts = [tokenizer.encode(EXAMPLE["chat_prompt"](question)).ids for question in QUESTIONS]
    engines: dict[str, Generate] = {
        "tensorlib float16": lambda prompt, limit: (token for token, _ in model.generate(prompt, limit)),
        "PyTorch float32": torch_engine(torch.float32),
    }
    matches = 0
    for question, prompt in zip(QUESTIONS, prompts, strict=True):
        ours, theirs = (list(generate(prompt, CHECKED_TOKENS)) for generate in engines.values())
        matches += ours == theirs
        print(f"{question} -> {tokenizer.decode(ours)!r}")
        if ours != theirs:
            print(f"  DIFFERS from PyTorch float32: {tokenizer.decode(theirs)!r}")
    print(f"The first {CHECKED_TOKENS} tokens match on {matches} of {len(prompts)} prompts.")

    if not arguments.check_only:
        engines["PyTorch float16"] = torch_engine(torch.float16)
        runs = [[timed(each, prompt, arguments.tokens) for each in engines.values()] for prompt in prompts]
        print(f"Medians over the prompts, with {arguments.threads} threads on {tl.cpu_target()}:")
        for name, results in zip(engines, zip(*runs, strict=True), strict=True):
            first, rate = map(statistics.median, zip(*results, strict=True))
            print(f"{name:18} {rate:6.1f} tokens/s, first token after {first * 1000:.0f} ms")
    return int(matches < len(prompts))


if __name__ == "__main__":
    sys.exit(main())

"""Run a float16 ONNX operator on a C function of your own.

    python examples/custom_c_operator.py

The function is compiled with `cc`, loaded with cffi, and handed the tensors' own memory. It computes Snake,
the activation `x + sin(alpha * x)^2 / alpha` of audio generators.
"""

from __future__ import annotations

import subprocess
import tempfile
from pathlib import Path
from typing import Any

import cffi
import numpy as np
import onnx.parser

import tensorlib as tl
from onnx_frontend import InferenceSession, Registry

DECLARATION = "void snake(void *result, const void *input, size_t count, float alpha)"
SOURCE = """
#include <math.h>
#include <stddef.h>

%s {
  const _Float16 *x = input;
  _Float16 *y = result;
  for (size_t i = 0; i < count; i++) {
    /* Half is for storage: widen, compute in float, and round once. */
    float wide = x[i], wave = sinf(alpha * wide);
    y[i] = (_Float16)(wide + wave * wave / alpha);
  }
}
"""
MODEL = """
<ir_version: 10, opset_import: ["": 17, "example": 1]>
model (float16[rows, columns] x) => (float16[columns, rows] y) {
    turned = Transpose(x)
    y = example.Snake<alpha = 0.5>(turned)
}
"""

ffi = cffi.FFI()
ffi.cdef(DECLARATION + ";")


def compile_library() -> Any:
    """`_Float16` needs GCC 12 or Clang 15 on x86-64."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "snake.c"), Path(folder, "snake.so")
        source.write_text(SOURCE % DECLARATION)
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library, "-lm"], check=True)
        return ffi.dlopen(str(library))


def make_registry() -> Registry:
    """A registry that holds the operator `example.Snake`."""
    library, registry = compile_library(), Registry()

    # With only float16 listed, a model that would hand it anything else is refused as it loads.
    @registry.op("Snake", domain="example", dtypes=[tl.float16])
    def snake(x: tl.Tensor, *, alpha: float = 1.0) -> tl.Tensor:
        if x.dtype is not tl.float16:  # `dtypes` lets integers through, and C trusts its pointers
            raise TypeError(f"Snake takes float16, not {x.dtype}")
        x = x.contiguous()  # an input may be a strided view; the name keeps the copy alive during the call
        y = tl.empty(x.shape, dtype=tl.float16)
        library.snake(ffi.cast("void *", y.data_ptr()), ffi.cast("void *", x.data_ptr()), x.numel(), alpha)
        return y

    return registry


def main() -> None:
    session = InferenceSession(onnx.parser.parse_model(MODEL), registry=make_registry())
    print(session.explain())
    print(session.run(None, {"x": np.linspace(-3, 3, 6, dtype=np.float16).reshape(2, 3)})[0])


if __name__ == "__main__":
    main()

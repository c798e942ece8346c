"""Write the cffi binding of the native interface. CMake runs this: emit_binding.py OUTPUT."""

import sys
from pathlib import Path

from cffi import FFI

builder = FFI()
include = Path(__file__).parent / "include"
for header in [include / "tensorlib_api.h", *sorted(include.glob("api/*.h"))]:
    builder.cdef(header.read_text(encoding="utf-8"))
builder.set_source("_tensorlib_native", '#include "tensorlib.h"', source_extension=".cpp")
builder.emit_c_code(sys.argv[1])

"""Write the cffi binding of the native interface. CMake runs this: emit_binding.py OUTPUT."""

import sys
from pathlib import Path

from cffi import FFI

builder = FFI()
builder.cdef((Path(__file__).parent / "include/tensorlib_api.h").read_text(encoding="utf-8"))
builder.set_source("_tensorlib_native", '#include "tensorlib.h"', source_extension=".cpp")
builder.emit_c_code(sys.argv[1])

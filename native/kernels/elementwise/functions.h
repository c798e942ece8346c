// The table of elementwise functions, which programs and epilogues index by code.
#pragma once

#include "kernels/common.h"

namespace tl::TL_TARGET {

using RegisterLoop = void(float *out, const float *a, const float *b, const float *c, int64_t count);

using DirectLoop = void(tl_address out, tl_address a, tl_address b, int64_t count);

struct Function {
    const char *name;
    int arity;
    int cost; // in simple operations an element
    // On float32 buffers that are padded to whole vectors.
    RegisterLoop *on_registers;
    RegisterLoop *before_half; // for a result that is about to be rounded to half
    // On contiguous data of one dtype, where a loop of its own pays. Any may be null.
    DirectLoop *on_halves, *on_floats;
    DirectLoop *on_halves_and_number, *on_floats_and_number; // b is one float32
    // The float64 definition, for unary functions whose half results come from a table.
    double (*exact)(double);
};

const Function &function_at(int code);

} // namespace tl::TL_TARGET

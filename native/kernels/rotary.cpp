// Rotary position embedding: x cos + partner(x) sin.
#include "kernels/common.h"

namespace tl::TL_TARGET {

int rotary(const tl_rotary_plan *plan, tl_address out, tl_address x, tl_address cos, tl_address sin) {
    const tl_loop &loop = plan->loop;
    const int64_t rotated = plan->rotated, half = rotated / 2, length = plan->length;
    parallel_ranges(loop_size(loop, loop.rank), 4 * length + 64, [&](int64_t begin, int64_t end) {
        Scratch<float> row(4 * length);
        float *partner = row + length, *cosines = partner + length, *sines = cosines + length;
        for (int64_t position = begin; position < end; position++) {
            int64_t offsets[TL_MAX_OPERANDS];
            loop_offsets(loop, loop.rank, position, offsets);
            read_floats(row, loop.dtypes[1], x + offsets[1], length);
            read_floats(cosines, loop.dtypes[2], cos + offsets[2], rotated);
            read_floats(sines, loop.dtypes[3], sin + offsets[3], rotated);
            if (plan->interleaved)
                for (int64_t i = 0; i < rotated; i += 2) partner[i] = -row[i + 1], partner[i + 1] = row[i];
            else
                for (int64_t i = 0; i < half; i++) partner[i] = -row[half + i], partner[half + i] = row[i];
            for_each_vector(rotated, [&](int64_t i, int64_t lanes) TL_LAMBDA {
                const Floats turned = load_some(partner + i, lanes) * load_some(sines + i, lanes);
                store_some(row + i, fma(load_some(row + i, lanes), load_some(cosines + i, lanes), turned),
                           lanes);
            });
            write_floats(loop.dtypes[0], out + offsets[0], row, length);
        }
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET

// Rotary position embedding: x cos + partner(x) sin.
#include "kernels/tiles.h"
#include "kernels/vector_math.h"

namespace tl::TL_TARGET {
namespace {

// `row`, `cosines` and `sines` may be read a vector past their ends.
void rotate(const tl_rotary_plan &plan, float *out, const float *row, const float *cosines,
            const float *sines) {
    const int64_t rotated = plan.rotated, half = rotated / 2;
    const auto turn = [=](int64_t i, Floats partner) TL_LAMBDA {
        store(out + i, fma(load(row + i), load(cosines + i), partner * load(sines + i)));
    };
    if (plan.interleaved) {
        for (int64_t i = 0; i < rotated; i += kLanes)
            turn(i, (lane_numbers() & 1) != 0 ? swap_lanes<1>(load(row + i)) : -swap_lanes<1>(load(row + i)));
    } else {
        for (int64_t i = 0; i < half; i += kLanes) turn(i, -load(row + half + i));
        for (int64_t i = 0; i < half; i += kLanes) turn(half + i, load(row + i));
    }
    for (int64_t i = rotated; i < plan.length; i += kLanes) store(out + i, load(row + i));
}

} // namespace

int rotary(const tl_rotary_plan *plan, tl_address out, tl_address x, tl_address cos, tl_address sin) {
    const tl_loop &loop = plan->loop;
    const int64_t length = plan->length, padded = whole_vectors(length) + kLanes;
    const tl_address bases[] = {out, x, cos, sin};
    const Tiling rows{loop, 1, 1};
    parallel_ranges(rows.count(), 2 * length + 32, [&](int64_t begin, int64_t end) {
        Scratch<float> buffers(4 * padded);
        fill(buffers, 0, 4 * padded);
        tl_address held[4] = {}; // heads share their cosines and sines
        rows.walk(bases, begin, end, [&](const tl_address *row, int64_t, int64_t) {
            for (int i = 1; i < 4; i++)
                if (held[i] != row[i])
                    read_floats(buffers + i * padded, loop.dtypes[i], held[i] = row[i],
                                i == 1 ? length : plan->rotated);
            rotate(*plan, buffers, buffers + padded, buffers + 2 * padded, buffers + 3 * padded);
            write_floats(loop.dtypes[0], row[0], buffers, length);
        });
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET

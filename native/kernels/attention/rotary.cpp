// Rotary position embedding: x cos + partner(x) sin.
#include "kernels/elementwise/tiles.h"
#include "kernels/elementwise/vector_math.h"

namespace tl::TL_TARGET {
namespace {

// `cosines` and `sines` may be read a vector past their ends.
template <class Out, class In>
TL_INLINE void rotate(const tl_rotary_plan &plan, Out *out, const In *row, const float *cosines,
                      const float *sines) {
    const int64_t rotated = plan.rotated, half = rotated / 2;
    const auto turn = [=](int64_t i, int64_t lanes, Floats x, Floats partner) TL_LAMBDA {
        store_some(out + i, fma(x, load(cosines + i), partner * load(sines + i)), lanes);
    };
    if (plan.interleaved)
        for_each_vector(rotated, [=](int64_t i, int64_t lanes) TL_LAMBDA {
            const Floats x = load_some(row + i, lanes);
            turn(i, lanes, x, (lane_numbers() & 1) != 0 ? swap_lanes<1>(x) : -swap_lanes<1>(x));
        });
    else
        for_each_vector(half, [=](int64_t i, int64_t lanes) TL_LAMBDA {
            const Floats first = load_some(row + i, lanes), second = load_some(row + half + i, lanes);
            turn(i, lanes, first, -second);
            turn(half + i, lanes, second, first);
        });
    if (rotated < plan.length) convert(out + rotated, row + rotated, plan.length - rotated);
}

template <class Out, class In>
void rotate_tiles(const tl_rotary_plan &plan, const Tiling &tiling, const tl_address *bases, int64_t begin,
                  int64_t end, Out *, In *) {
    const int64_t padded = whole_vectors(plan.rotated) + kLanes;
    Scratch<float> angles(2 * padded);
    fill(angles, 0, 2 * padded);
    tl_address held[2] = {}; // heads share their cosines and sines
    tiling.walk(bases, begin, end, [&](const tl_address *corner, int64_t rows, int64_t columns) {
        for (int64_t r = 0; r < rows; r++)
            for (int64_t c = 0; c < columns; c++) {
                const auto operand = [&](int i) TL_LAMBDA {
                    return corner[i] + r * tiling.row_stride(i) + c * tiling.column_stride(i);
                };
                for (int i = 0; i < 2; i++)
                    if (held[i] != operand(2 + i))
                        read_floats(angles + i * padded, plan.loop.dtypes[2 + i], held[i] = operand(2 + i),
                                    plan.rotated);
                rotate(plan, at<Out>(operand(0)), at<In>(operand(1)), angles, angles + padded);
            }
    });
}

} // namespace

int rotary(const tl_rotary_plan *plan, tl_address out, tl_address x, tl_address cos, tl_address sin) {
    const tl_address bases[] = {out, x, cos, sin};
    const Tiling tiling = Tiling::of(plan->loop, 32);
    parallel_ranges(tiling.count(), tiling.tile_rows * tiling.tile_columns * (2 * plan->length + 16),
                    [&](int64_t begin, int64_t end) {
                        with_float_type(plan->loop.dtypes[0], [&](auto *out_type) {
                            with_float_type(plan->loop.dtypes[1], [&](auto *in_type) {
                                rotate_tiles(*plan, tiling, bases, begin, end, out_type, in_type);
                            });
                        });
                    });
    return TL_OK;
}

} // namespace tl::TL_TARGET

#include "kernels/gemm/register_tile.h"

namespace tl::TL_TARGET {
namespace {

// Finishes the whole panels of a strip that is not thin, and returns how many they are.
template <int Rows, class B>
int64_t finish_tiles(B *type, const StripProduct<float> &product, const Destination &to) {
    if constexpr (tile_width(Rows) > 1) {
        return 0;
    } else {
        if (product.rows < Rows) return finish_tiles<Rows - 1>(type, product, to);
        tiles<Rows, kTileVectors, float, B>(product, 0, product.columns / kPanel, to);
        return product.columns / kPanel;
    }
}

} // namespace

void multiply_strip(const StripProduct<float> &product) {
    with_float_type(product.b.dtype, [&](auto *type) TL_LAMBDA { store_tiles<kTileRows>(type, product, 0); });
}

void multiply_and_widen(const StripProduct<float> &product, float *widened) {
    const Panels &b = product.b;
    const Prefetch ahead = product.prefetch.data ? product.prefetch : Prefetch{b.data, 0, 0};
    for (int64_t p = 0; p * kPanel < product.columns; p++) {
        Floats sums[kTileRows][kTileVectors];
        sum_tile(sums, product.depth, product.a, at<Half>(b.data + p * b.stride), 0,
                 ahead.data + p * ahead.stride, ahead.step, widened + p * kPanel * product.depth);
        float *c = product.c + p * kPanel;
        if (product.accumulate)
            walk_tile(sums, c, product.c_stride,
                      [](Floats &sum, float *from) TL_LAMBDA { sum += load(from); });
        store_tile(sums, c, product.c_stride);
    }
}

void finish_strip(const StripProduct<float> &product, const Destination &to) {
    with_float_type(product.b.dtype, [&](auto *type) TL_LAMBDA {
        const int64_t panels = finish_tiles<kTileRows>(type, product, to), done = panels * kPanel;
        if (done == product.columns) return;
        store_tiles<kTileRows>(type, product, panels);
        to.epilogue.finish(to.row, to.column + done, product.rows, product.columns - done, product.c + done,
                           product.c_stride);
    });
}

} // namespace tl::TL_TARGET

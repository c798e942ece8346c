// Winograd's F(4x4, 3x3) at the points 0, ±1, ±2 and infinity: 36 products for 144 multiplications.
#include "kernels/conv/conv.h"
#include "kernels/gemm/micro_kernel.h"

namespace tl::TL_TARGET {
namespace {

constexpr int kIn = 6, kOut = 4, kPoints = kIn * kIn;

TL_INLINE void transform_input(Floats *d, int stride) {
    const Floats d0 = d[0], d1 = d[stride], d2 = d[2 * stride], d3 = d[3 * stride], d4 = d[4 * stride];
    const Floats even = fma(splat(-4), d2, d4), odd = fma(splat(-4), d1, d3), rise = d4 - d2, slope = d3 - d1;
    d[0] = fma(splat(4), d0 - d2, rise);
    d[stride] = even + odd;
    d[2 * stride] = even - odd;
    d[3 * stride] = fma(splat(2), slope, rise);
    d[4 * stride] = fma(splat(-2), slope, rise);
    d[5 * stride] = fma(splat(-4), slope, d[5 * stride] - d3);
}

TL_INLINE void transform_output(Floats *m, int stride) {
    const Floats near_sum = m[stride] + m[2 * stride], near_gap = m[stride] - m[2 * stride];
    const Floats far_sum = m[3 * stride] + m[4 * stride], far_gap = m[3 * stride] - m[4 * stride];
    m[0] += near_sum + far_sum;
    m[stride] = fma(splat(2), far_gap, near_gap);
    m[2 * stride] = fma(splat(4), far_sum, near_sum);
    m[3 * stride] = fma(splat(8), far_gap, near_gap) + m[5 * stride];
}

struct Winograd {
    const tl_conv_plan &plan;
    tl_address in, weight;
    const Epilogue &epilogue;
    const tl_window &window = plan.window;
    int64_t down = divide_up(window.output[1], kOut), across = divide_up(window.output[2], kOut);
    int64_t channels = whole_vectors(window.channels), filters = whole_panels(plan.filters);
    // Both buffers are [tile][point][channel]. The padding spreads tiles over the cache's sets.
    int64_t in_stride = kPoints * channels + 16, out_stride = kPoints * filters + 16;

    template <class T> void read_tile_as(const T *data, int64_t tile, float *to) const {
        const int64_t image = tile / (down * across);
        const int64_t top = tile / across % down * kOut - window.pad_before[1];
        const int64_t left = tile % across * kOut - window.pad_before[2];
        const T *pixels[kPoints];
        for (int i = 0; i < kPoints; i++) {
            const int64_t y = top + i / kIn, x = left + i % kIn;
            const bool present = inside(y, window.input[1]) && inside(x, window.input[2]);
            pixels[i] = present ? data + input_pixel(window, image, 0, y, x) * window.channels : nullptr;
        }
        const int64_t stride = channels;
        for_each_vector(window.channels, [&](int64_t c, int64_t lanes) TL_LAMBDA {
            Floats d[kPoints];
#pragma GCC unroll 6
            for (int y = 0; y < kIn; y++) {
#pragma GCC unroll 6
                for (int i = y * kIn; i < (y + 1) * kIn; i++)
                    d[i] = pixels[i] ? load_some(pixels[i] + c, lanes) : Floats{};
                transform_input(d + y * kIn, 1);
            }
#pragma GCC unroll 6
            for (int x = 0; x < kIn; x++) {
                transform_input(d + x, kIn);
#pragma GCC unroll 6
                for (int i = x; i < kPoints; i += kIn) store(to + i * stride + c, d[i]);
            }
        });
    }

    void read_tile(int64_t tile, float *to) const {
        with_float_type(plan.in_dtype, [&](auto *type) { read_tile_as(as(type, in), tile, to); });
    }

    void multiply_point(int64_t point, int64_t tiles, const float *inputs, float *products) const {
        const int64_t depth = window.channels, panel_bytes = panel_stride(depth, 4);
        const int64_t width = whole_panels(divide_up(16384, larger(depth, 1))),
                      strips = divide_up(tiles, kTileRows);
        for (int64_t n = 0; n < filters; n += width) {
            const int64_t columns = smaller(width, filters - n);
            const Panels panels{weight + (point * filters + n) / kPanel * panel_bytes, panel_bytes,
                                TL_FLOAT32};
            const int64_t share = divide_up(panel_bytes, strips);
            Prefetch prefetch{panels.data + columns / kPanel * panel_bytes, panel_bytes,
                              prefetch_step(share, depth)};
            for (int64_t tile = 0, rows; tile < tiles; tile += rows, prefetch.data += share) {
                rows = strip_height(tiles - tile);
                const Strip a{inputs + tile * in_stride + point * channels, in_stride};
                float *c = products + tile * out_stride + point * filters + n;
                multiply_strip({rows, columns, depth, a, panels, c, out_stride, false, prefetch});
            }
        }
    }

    // Leaves pixel (y, x) of the tile where point (y, x) was, and finishes it from there.
    void write_tile(int64_t tile, float *products) const {
        const int64_t stride = filters;
        for (int64_t c = 0; c < plan.filters; c += kLanes) {
            Floats m[kPoints];
#pragma GCC unroll 6
            for (int x = 0; x < kIn; x++) {
#pragma GCC unroll 6
                for (int i = x; i < kPoints; i += kIn) m[i] = load(products + i * stride + c);
                transform_output(m + x, kIn);
            }
#pragma GCC unroll 4
            for (int y = 0; y < kOut; y++) {
                transform_output(m + y * kIn, 1);
#pragma GCC unroll 4
                for (int i = y * kIn; i < y * kIn + kOut; i++) store(products + i * stride + c, m[i]);
            }
        }
        const int64_t image = tile / (down * across), top = tile / across % down * kOut,
                      left = tile % across * kOut;
        for (int64_t y = 0; y < smaller(kOut, window.output[1] - top); y++)
            epilogue.finish((image * window.output[1] + top + y) * window.output[2] + left, 0,
                            smaller(kOut, window.output[2] - left), plan.filters,
                            products + y * kIn * filters, filters);
    }

    // `each(count, body)` runs one of the three stages.
    template <class Each> void run_tiles(int64_t first, int64_t tiles, const Each &each) const {
        Scratch<float> inputs(tiles * in_stride), products(tiles * out_stride);
        each(tiles, [&](int64_t i) { read_tile(first + i, inputs + i * in_stride); });
        each(kPoints, [&](int64_t point) { multiply_point(point, tiles, inputs, products); });
        each(tiles, [&](int64_t i) { write_tile(first + i, products + i * out_stride); });
    }
};

} // namespace

void convolve_winograd(const tl_conv_plan &plan, tl_address in, tl_address weight, const Epilogue &epilogue) {
    const Winograd job{plan, in, weight, epilogue};
    const int64_t tiles = plan.window.images * job.down * job.across;
    const int64_t batch = 4 * kTileRows, threads = thread_count();
    if (tiles >= batch * threads) { // a thread takes its tiles through all stages, in its own cache
        const int64_t tasks = round_up(divide_up(tiles, batch + kTileRows), threads);
        return parallel_for(tasks, [&](int64_t task) {
            const int64_t first = tiles * task / tasks;
            job.run_tiles(first, tiles * (task + 1) / tasks - first, [](int64_t count, const auto &body) {
                for (int64_t i = 0; i < count; i++) body(i);
            });
        });
    }
    job.run_tiles(0, tiles, [](int64_t count, const auto &body) { parallel_for(count, body); });
}

} // namespace tl::TL_TARGET

// Reductions. Terms are grouped by their index alone, so no result depends on the thread count.
#include "kernels/rows/lanes.h"
#include "kernels/rows/range.h"

namespace tl::TL_TARGET {
namespace {

// float32 sums of this many terms a lane are merged in float64, which keeps long sums accurate.
constexpr int64_t kRun = 128;
constexpr int64_t kChunk = 4 * kLanes * kRun;
constexpr int64_t kColumns = 256, kChunkRows = 4 * kRun;

// Rounds towards the neighbour with an odd last bit, from which a second rounding to half is still correct.
TL_INLINE float to_odd_float(double x) {
    const float nearest = static_cast<float>(x);
    const double back = nearest;
    const uint32_t truncated = bit_cast<uint32_t>(nearest) - (__builtin_fabs(back) > __builtin_fabs(x));
    return bit_cast<float>(truncated | (back != x));
}

// Divides up to kColumns totals, and rounds them once.
void finish(const tl_reduce_plan &plan, tl_address out, int64_t first, double *totals, int64_t count) {
    float rounded[kColumns];
    const double divisor = plan.divisor;
    for (int64_t i = 0; i < count; i++) totals[i] /= divisor;
    for (int64_t i = 0; plan.take_root && i < count; i++) totals[i] = __builtin_sqrt(totals[i]);
    if (plan.out_dtype == TL_FLOAT16)
        for (int64_t i = 0; i < count; i++) rounded[i] = to_odd_float(totals[i]);
    else
        for (int64_t i = 0; i < count; i++) rounded[i] = static_cast<float>(totals[i]);
    write_floats(plan.out_dtype, out + first * size_of(plan.out_dtype), rounded, count);
}

// The same for totals that are float32 already.
void finish(const tl_reduce_plan &plan, tl_address out, int64_t first, const float *totals, int64_t count) {
    if (plan.divisor == 1 && !plan.take_root)
        return write_floats(plan.out_dtype, out + first * size_of(plan.out_dtype), totals, count);
    double wide[kColumns];
    for (int64_t i = 0; i < count; i++) wide[i] = totals[i];
    finish(plan, out, first, wide, count);
}

template <int Kind> struct Reducer {
    static constexpr float identity = Kind == TL_MIN       ? kInfinity
                                      : Kind == TL_MAX     ? -kInfinity
                                      : Kind == TL_PRODUCT ? 1.0f
                                                           : 0.0f;

    template <class T> TL_INLINE T merge(T a, T b) {
        if constexpr (Kind == TL_MIN) return a != a ? a : (a < b ? a : b);
        else if constexpr (Kind == TL_MAX) return a != a ? a : (a > b ? a : b);
        else if constexpr (Kind == TL_PRODUCT) return a * b;
        else return a + b;
    }

    TL_INLINE Floats add(Floats total, Floats x) {
        if constexpr (Kind == TL_SUM_SQUARES) return fma(x, x, total);
        else return merge(total, Kind == TL_SUM_ABS ? abs(x) : x);
    }

    template <class T> static double chunk(const T *x, int64_t count) {
        if constexpr ((Kind == TL_MIN || Kind == TL_MAX) && sizeof(T) == 2)
            if (count > 0) return Kind == TL_MIN ? range_of(x, count).low : range_of(x, count).high;
        Floats totals[4] = {splat(identity), splat(identity), splat(identity), splat(identity)};
        int64_t i = 0;
        for (; i + 4 * kLanes <= count; i += 4 * kLanes)
            for (int j = 0; j < 4; j++) totals[j] = add(totals[j], load(x + i + j * kLanes));
        for (; i < count; i += kLanes)
            totals[0] = add(totals[0], first_lanes(load_some(x + i, count - i), count - i, identity));
        const Floats lanes = merge(merge(totals[0], totals[1]), merge(totals[2], totals[3]));
        double total = lanes[0];
        for (int lane = 1; lane < kLanes; lane++) total = merge<double>(total, lanes[lane]);
        return total;
    }

    template <class T> static void short_rows(const tl_reduce_plan &plan, tl_address out, const T *in) {
        const int64_t length = plan.length;
        parallel_ranges(plan.outer, whole_vectors(length) + 4, [&](int64_t begin, int64_t end) {
            for (int64_t first = begin; first < end; first += kColumns) {
                float totals[kColumns];
                const int64_t count = smaller(kColumns, end - first);
                for (int64_t row = first; row < first + count; row += kLanes) {
                    Floats terms[kShortRow], total = splat(identity);
                    read_short_rows(terms, in + row * length, plan.outer - row, length);
                    for (int64_t i = 0; i < length; i++) total = add(total, terms[i]);
                    store(totals + (row - first), total);
                }
                finish(plan, out, first, totals, count);
            }
        });
    }

    template <class T> static void rows(const tl_reduce_plan &plan, tl_address out, const T *in) {
        const int64_t chunks = divide_up(plan.length, kChunk);
        if (chunks <= 1)
            return parallel_ranges(plan.outer, plan.length + 32, [&](int64_t begin, int64_t end) {
                for (int64_t first = begin; first < end; first += kColumns) {
                    double totals[kColumns];
                    const int64_t count = smaller(kColumns, end - first);
                    for (int64_t i = 0; i < count; i++)
                        totals[i] = chunk(in + (first + i) * plan.length, plan.length);
                    finish(plan, out, first, totals, count);
                }
            });
        Scratch<double> partial(plan.outer * chunks);
        parallel_ranges(plan.outer * chunks, kChunk, [&](int64_t begin, int64_t end) {
            for (int64_t i = begin; i < end; i++) {
                const int64_t start = i % chunks * kChunk;
                partial[i] =
                    chunk(in + i / chunks * plan.length + start, smaller(kChunk, plan.length - start));
            }
        });
        for (int64_t row = 0; row < plan.outer; row++) {
            double total = identity;
            for (int64_t i = 0; i < chunks; i++) total = merge(total, partial[row * chunks + i]);
            finish(plan, out, row, &total, 1);
        }
    }

    template <int Rows, class T>
    TL_INLINE void add_rows(float *run, const T *in, int64_t stride, int64_t width) {
        for_each_vector(width, [=](int64_t i, int64_t lanes) TL_LAMBDA {
            Floats total = load(run + i);
            for (int row = 0; row < Rows; row++) total = add(total, load_some(in + row * stride + i, lanes));
            store(run + i, total);
        });
    }

    template <class T>
    static void column_run(float *run, const T *in, int64_t stride, int64_t height, int64_t width) {
        fill(run, identity, whole_vectors(width));
        int64_t row = 0;
        for (; row + 4 <= height; row += 4) add_rows<4>(run, in + row * stride, stride, width);
        for (; row < height; row++) add_rows<1>(run, in + row * stride, stride, width);
    }

    template <class T>
    static void column_block(double *totals, const T *in, int64_t stride, int64_t height, int64_t width) {
        for (int64_t i = 0; i < width; i++) totals[i] = identity;
        for (int64_t row = 0; row < height; row += kRun) {
            float run[kColumns];
            column_run(run, in + row * stride, stride, smaller(kRun, height - row), width);
            for (int64_t i = 0; i < width; i++) totals[i] = merge<double>(totals[i], run[i]);
        }
    }

    template <class T> static void columns(const tl_reduce_plan &plan, tl_address out, const T *in) {
        const int64_t blocks = divide_up(plan.inner, kColumns),
                      chunks = larger(1, divide_up(plan.length, kChunkRows));
        const int64_t cost = (plan.length / chunks + 16) * smaller(plan.inner, kColumns);
        Scratch<double> partial(chunks > 1 ? plan.outer * chunks * plan.inner : 0);
        parallel_ranges(plan.outer * chunks * blocks, cost, [&](int64_t begin, int64_t end) {
            for (int64_t task = begin; task < end; task++) {
                const int64_t outer = task / blocks / chunks, row = task / blocks % chunks * kChunkRows;
                const int64_t first = task % blocks * kColumns, width = smaller(kColumns, plan.inner - first);
                const T *const top = in + (outer * plan.length + row) * plan.inner + first;
                if (plan.length <= kRun) {
                    float run[kColumns];
                    column_run(run, top, plan.inner, plan.length, width);
                    finish(plan, out, outer * plan.inner + first, run, width);
                    continue;
                }
                double own[kColumns],
                    *totals = chunks > 1 ? partial + task / blocks * plan.inner + first : own;
                column_block(totals, top, plan.inner, smaller(kChunkRows, plan.length - row), width);
                if (chunks == 1) finish(plan, out, outer * plan.inner + first, totals, width);
            }
        });
        for (int64_t outer = 0; chunks > 1 && outer < plan.outer; outer++) {
            double *totals = partial + outer * chunks * plan.inner;
            for (int64_t chunk = 1; chunk < chunks; chunk++)
                for (int64_t i = 0; i < plan.inner; i++)
                    totals[i] = merge(totals[i], totals[chunk * plan.inner + i]);
            for (int64_t i = 0; i < plan.inner; i += kColumns)
                finish(plan, out, outer * plan.inner + i, totals + i, smaller(kColumns, plan.inner - i));
        }
    }

    static void run(const tl_reduce_plan &plan, tl_address out, tl_address in) {
        with_float_type(plan.in_dtype, [&](auto *type) {
            if (plan.inner != 1) columns(plan, out, as(type, in));
            else if (plan.length <= kShortRow && Kind != TL_PRODUCT) short_rows(plan, out, as(type, in));
            else rows(plan, out, as(type, in));
        });
    }
};

} // namespace

int reduce(const tl_reduce_plan *plan, tl_address out, tl_address in) {
    constexpr decltype(&Reducer<TL_SUM>::run) by_kind[] = {
        Reducer<TL_SUM>::run,     Reducer<TL_SUM_ABS>::run, Reducer<TL_SUM_SQUARES>::run,
        Reducer<TL_PRODUCT>::run, Reducer<TL_MIN>::run,     Reducer<TL_MAX>::run};
    by_kind[plan->reduction](*plan, out, in);
    return TL_OK;
}

} // namespace tl::TL_TARGET

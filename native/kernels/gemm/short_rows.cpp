#include "kernels/gemm/short_rows.h"

#include "kernels/elementwise/vector_math.h"

namespace tl::TL_TARGET {
namespace {

// Sums of squares start here, which keeps them clear of the slow subnormals.
constexpr float kLeastSquares = 0x1p-100f;
// Outside these, squares may have underflowed, or the product's sums could overflow.
constexpr float kTinySquares = 0x1p-80f, kHugeSquares = 0x1p100f;

// Steps of the golden ratio spread evenly over (-½, ½), whichever stretch of them is taken.
struct Dither {
    float offsets[kLongestRun] = {};

    constexpr Dither() {
        for (uint32_t i = 0; i < kLongestRun; i++)
            offsets[i] = static_cast<int32_t>(i * 0x9E3779B9) * (0.998f * 0x1p-32f);
    }
};

constexpr Dither dither;

template <class T> bool is_zero(const T *from, int64_t count, const float *factors) {
    Ints found{};
    for_each_vector(count, [&](int64_t i, int64_t lanes) TL_LAMBDA {
        found |= (load_some(from + i, lanes) != 0) & (load(factors + i) != 0);
    });
    return !any(found);
}

// Up to kLanes rows at a time, so that one transposition does all their sums across lanes.
template <bool Dithers, class T>
TL_INLINE bool scale_rows(ShortRun to, StripOf<T> from, int64_t rows, int64_t count, const float *factors) {
    Floats squares[kLanes];
    for (int64_t r = 0; r < kLanes; r++) {
        Floats sum = splat(r < rows ? kLeastSquares : 1);
        if (r < rows) {
            const T *row = from.data + r * from.stride;
            const auto add_square = [=](Floats &to, int64_t i, int64_t lanes) TL_LAMBDA {
                const Floats x = load_some(row + i, lanes) * load(factors + i);
                to = fma(x, x, to);
            };
            Floats others[3] = {sum, sum, sum};
            int64_t i = 0;
            for (; i + 4 * kLanes <= count; i += 4 * kLanes)
#pragma GCC unroll 4
                for (int j = 0; j < 4; j++) add_square(j ? others[j - 1] : sum, i + j * kLanes, kLanes);
            for (; i < count; i += kLanes) add_square(sum, i, count - i);
            sum = (sum + others[0]) + (others[1] + others[2]);
        }
        squares[r] = sum;
    }
    transpose(squares);
    // A lane's sum of squares bounds its largest value, and does so tightly whenever that one matters.
    Floats total = squares[0], peak = squares[0];
#pragma GCC unroll 16
    for (int i = 1; i < kLanes; i++) total += squares[i], peak = at_least(peak, squares[i]);
    constexpr float by_norm = 1 / (kRunNorm * kRunNorm), by_peak = 1 / (kLargestShort * kLargestShort);
    Floats units = sqrt(at_least(total * (by_norm * 0x1p20f), peak * (by_peak * 0x1p20f))) * 0x1p-10f;
    const Floats steps = 1 / units;
    Ints unfit = ~(total < kHugeSquares);
    if (!Dithers && any(total < kTinySquares))
        for (int64_t r = 0; r < rows; r++)
            if (total[r] < kTinySquares && !is_zero(from.data + r * from.stride, count, factors))
                unfit[r] = -1;
    units = unfit ? splat(kNaN) : units;
    for (int64_t r = 0; r < rows; r++) {
        to.units[r * to.unit_stride] = units[r];
        const Floats step = splat(steps[r]);
        const T *row = from.data + r * from.stride;
        uint16_t *out = at<uint16_t>(address_of(to.data + r * to.stride));
        const auto rounded = [=](int64_t i, int64_t lanes) TL_LAMBDA {
            const Floats x = load_some(row + i, lanes) * load(factors + i);
            return bit_cast<Ints>(Dithers ? fma(x, step, load(dither.offsets + i)) + kRounder
                                          : fma(x, step, splat(kRounder)));
        };
        int64_t i = 0;
#pragma GCC unroll 2
        for (; i + 2 * kLanes <= count; i += 2 * kLanes)
            store_low_halves(out + i, rounded(i, kLanes), rounded(i + kLanes, kLanes));
        for (; i < count; i += kLanes) store_low_halves(out + i, rounded(i, count - i));
        if (kLanes < 8 && whole_vectors(count) % 8) store_low_halves(out + whole_vectors(count), Ints{});
    }
    return !any(unfit);
}

template <bool Dithers, class T>
TL_INLINE bool scale_all(ShortRun to, StripOf<T> from, int64_t rows, int64_t count, const float *factors) {
    bool all_fit = true;
    for (; rows > 0; rows -= kLanes) {
        all_fit &= scale_rows<Dithers>(to, from, smaller(rows, kLanes), count, factors);
        if (rows <= kLanes) break;
        to.data += kLanes * to.stride, to.units += kLanes * to.unit_stride, from.data += kLanes * from.stride;
    }
    return all_fit;
}

} // namespace

bool scale_run(const ShortRun &to, StripOf<Half> from, int64_t rows, int64_t count, const float *factors) {
    return scale_all<false>(to, from, rows, count, factors);
}

bool scale_run(const ShortRun &to, StripOf<float> from, int64_t rows, int64_t count, const float *factors) {
    return scale_all<false>(to, from, rows, count, factors);
}

bool scale_probabilities(const ShortRun &to, StripOf<float> from, int64_t rows, int64_t count,
                         const float *factors) {
    return scale_all<true>(to, from, rows, count, factors);
}

void scale_strip(const ShortRun &first, const LeftOperand &left, const ShortWeights &weights, int64_t batch,
                 Span rows, Span runs) {
    const ShortLayout &layout = weights.layout;
    constexpr int64_t stride = kLongestRun + kRowPadding;
    alignas(64) float gathered[kTileRows * stride];
    for (int64_t i = 0; i < runs.count; i++) {
        const Span channels = layout.channels_of(runs.start + i);
        const ShortRun to = run_after(first, i, layout.run_length);
        const float *factors = weights.scales(batch).factors + channels.start;
        if (left.holds_halves())
            scale_run(to, left.half_strip(batch, rows, channels, at<Half>(address_of(gathered)), stride),
                      rows.count, channels.count, factors);
        else
            scale_run(to, left.strip(batch, rows, channels, gathered, stride), rows.count, channels.count,
                      factors);
        const int64_t written = round_up(channels.count, 8);
        for (int64_t r = 0; written < layout.run_length && r < rows.count; r++)
            __builtin_memset(to.data + r * to.stride + written, 0, 2 * (layout.run_length - written));
    }
}

ScaledRows::ScaledRows(const LeftOperand &left, const ShortWeights &weights, int64_t batches, int64_t rows)
    : rows_(rows), runs_(weights.layout.runs), stride_(short_row_stride(weights.layout, runs_)),
      integers_(batches * rows * stride_), units_(batches * rows * runs_) {
    const int64_t strips = divide_up(rows, kTileRows);
    parallel_ranges(batches * strips, 3 * kTileRows * stride_, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; i++) {
            const int64_t batch = i / strips, row = i % strips * kTileRows;
            scale_strip(from(batch, row), left, weights, batch, {row, smaller(kTileRows, rows - row)},
                        {0, runs_});
        }
    });
}

} // namespace tl::TL_TARGET

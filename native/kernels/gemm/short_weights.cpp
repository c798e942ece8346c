#include "kernels/gemm/short_weights.h"

#include "kernels/elementwise/vector_math.h"

namespace tl::TL_TARGET {
namespace {

TL_INLINE Floats inverse_or_zero(Floats x) { return x > 0 ? 1 / x : Floats{}; }

// A vector of a matrix's columns.
template <class T> struct Columns {
    const ShortLayout &layout;
    const T *data;
    int64_t first;

    // Calls body(channel, weights) for the given channels of a tap.
    template <class Body> TL_LAMBDA void walk(int64_t tap, Span channels, const Body &body) const {
        const T *from = data + tap * layout.channels * kPanel;
#pragma GCC unroll 3
        for (int64_t c = channels.start; c < channels.start + channels.count; c++)
            body(c, load(from + c * kPanel));
    }

    template <class Body> TL_LAMBDA void walk(const Body &body) const {
        for (int64_t tap = 0; tap < layout.taps; tap++) walk(tap, {0, layout.channels}, body);
    }
};

template <class T> Columns(const ShortLayout &, T *, int64_t) -> Columns<T>;

template <class Body>
TL_INLINE void for_columns(const ShortLayout &layout, const RightOperand &matrix, const Body &body) {
    const int64_t k = layout.taps * layout.channels;
    Scratch<float> buffer(matrix.is_packed ? 0 : round_up(k, 8) * kPanel);
    for (int64_t first = 0; first < layout.n; first += kPanel) {
        const Panels panel = matrix.block(0, {0, k}, {first, smaller(kPanel, layout.n - first)}, buffer);
        with_float_type(panel.dtype, [&](auto *type) TL_LAMBDA {
            for (int i = 0; i < kPanel; i += kLanes)
                body(Columns{layout, as(type, panel.data) + i, first + i});
        });
    }
}

// Within these bounds, no square or ratio of squares below leaves float32.
bool is_in_range(const ShortLayout &layout, const RightOperand &matrix) {
    Ints outside{};
    for_columns(layout, matrix, [&](const auto &columns) TL_LAMBDA {
        columns.walk([&](int64_t, Floats w)
                         TL_LAMBDA { outside |= ~(abs(w) < 0x1p30f) | ((abs(w) < 0x1p-30f) & (w != 0)); });
    });
    return !any(outside);
}

// Sets each factor to its channel's root mean square. Columns get equal votes, so that one massive column or
// weight does not set the factors for all. Their sizes depend on the factors in turn, so a second call does
// better.
void equalise(const ShortLayout &layout, const RightOperand &matrix, const ShortScales &scales) {
    Scratch<float> squares(layout.channels * kLanes);
    fill(squares, 0, layout.channels * kLanes);
    for_columns(layout, matrix, [&, sums = static_cast<float *>(squares)](const auto &columns) TL_LAMBDA {
        Floats totals[3] = {}; // they take turns, since one would wait for itself
        columns.walk([&, inverse = scales.inverse_factors](int64_t c, Floats w) TL_LAMBDA {
            const Floats x = w * inverse[c], total = fma(x, x, totals[0]);
            totals[0] = totals[1], totals[1] = totals[2], totals[2] = total;
        });
        const Floats vote = inverse_or_zero(totals[0] + totals[1] + totals[2]);
        columns.walk([&](int64_t c, Floats w)
                         TL_LAMBDA { store(sums + c * kLanes, fma(w * w, vote, load(sums + c * kLanes))); });
    });
    const float share = static_cast<float>(layout.channels) / layout.n;
    for (int64_t c = 0; c < layout.channels; c++) {
        scales.factors[c] = __builtin_sqrtf(sum_lanes(load(squares + c * kLanes)) * share);
        scales.inverse_factors[c] = scales.factors[c] > 0 ? 1 / scales.factors[c] : 0;
    }
}

// The relative errors of several columns or channels.
struct Errors {
    int64_t count = 0, drowned = 0;
    float worst = 0;

    // Rounding to a step errs by a twelfth of its square.
    void add(double step_squares, double weight_squares) {
        if (weight_squares == 0) return;
        const float error = __builtin_sqrtf(static_cast<float>(step_squares / 12 / weight_squares));
        count++, drowned += error > 0x1p-11f * 0.7f, worst = error > worst ? error : worst;
    }

    // The scales that they share with larger ones leave too many clearly less precise than half.
    bool are_uneven() const { return 3 * drowned > count; }
};

// What the columns that are not all zero are like, once equalised. Channels of zeros do not count.
class Census {
  public:
    Census(const ShortLayout &layout, const ShortScales &scales)
        : layout_(layout), scales_(scales), channel_squares_(layout.channels * kLanes) {
        fill(channel_squares_, 0, layout.channels * kLanes);
        for (int64_t c = 0; c < layout.channels; c++) {
            factor_squares_ += scales.factors[c] * scales.factors[c] * layout.taps;
            terms_ += scales.factors[c] > 0 ? layout.taps : 0;
        }
    }

    // Also sets their units.
    template <class T> void add(const Columns<T> &columns) {
        const float *inverse = scales_.inverse_factors;
        float *by_channel = channel_squares_;
        Floats squares{}, longest{}, peak{}, sum{}, plain_squares{};
        for (int64_t tap = 0; tap < layout_.taps; tap++)
            for (int64_t run = 0; run < layout_.runs; run++) {
                Floats own{};
                columns.walk(tap, layout_.channels_of(run), [&](int64_t c, Floats w) TL_LAMBDA {
                    const Floats x = w * inverse[c];
                    own = fma(x, x, own), peak = at_least(peak, abs(x)), sum += x;
                    plain_squares = fma(w, w, plain_squares);
                    store(by_channel + c * kLanes, fma(w, w, load(by_channel + c * kLanes)));
                });
                squares += own, longest = at_least(longest, own);
            }
        const Floats units = at_least(sqrt(longest) / kRunNorm, peak / kLargestShort);
        store(scales_.units + columns.first, units);
        const Floats bound = sqrt(squares / terms_) / 16;
        Ints large{};
        columns.walk([&](int64_t c, Floats w) TL_LAMBDA { large -= abs(w * inverse[c]) > bound; });
        for (int i = 0; i < kLanes; i++) {
            if (!(squares[i] > 0)) continue;
            columns_++, large_ += large[i], unit_squares_ += double{units[i]} * units[i];
            // A dead filter's few subnormal weights select nothing.
            selects_ |= large[i] < terms_ / 10 && plain_squares[i] > 0x1p-28f;
            column_errors_.add(double{units[i]} * units[i] * factor_squares_, plain_squares[i]);
            mean_squares_ += sum[i] / squares[i] * sum[i] / terms_;
        }
    }

    Survey survey() const {
        Errors channel_errors;
        for (int64_t c = 0; c < layout_.channels; c++)
            channel_errors.add(unit_squares_ * scales_.factors[c] * scales_.factors[c] * layout_.taps,
                               sum_lanes(load(channel_squares_ + c * kLanes)));
        return {verdict(channel_errors), column_errors_.worst, channel_errors.worst};
    }

  private:
    tl_verdict verdict(const Errors &channel_errors) const {
        // Such an output may rest on small inputs alone, to which a shared unit is blind.
        if (selects_ || large_ < 0.7 * terms_ * columns_) return TL_SPARSE;
        if (column_errors_.are_uneven() || channel_errors.are_uneven()) return TL_UNEVEN;
        // Small inputs beside a massive one can all round the same way, which a large mean would add up.
        const double mean = 48.0 / layout_.run_length;
        return mean_squares_ > mean * mean * columns_ ? TL_ONE_SIGNED : TL_SUITS;
    }

    const ShortLayout &layout_;
    const ShortScales &scales_;
    Scratch<float> channel_squares_;
    float factor_squares_ = 0, terms_ = 0;
    int64_t columns_ = 0, large_ = 0;
    Errors column_errors_;
    double unit_squares_ = 0;
    double mean_squares_ = 0; // of each column's mean over its root mean square
    bool selects_ = false;
};

// In the low 16 bits. A weight keeps its sign however small it is, for the sake of an infinite input.
TL_INLINE Words to_integers(Floats weights, Floats scale) {
    const Floats x = with_sign(at_least(splat(1), abs(weights) * scale), weights);
    return bit_cast<Words>((weights != 0 ? x : Floats{}) + kRounder);
}

} // namespace

Survey choose_scales(const ShortLayout &layout, const RightOperand &matrix, tl_address start) {
    if (!is_in_range(layout, matrix)) return {TL_OUT_OF_RANGE, 0, 0};
    const ShortScales scales(layout, start);
    fill(scales.factors, 0, layout.scale_bytes() / 4);
    fill(scales.inverse_factors, 1, layout.channels);
    for (int round = 0; round < 2; round++) equalise(layout, matrix, scales);
    Census census(layout, scales);
    for_columns(layout, matrix, [&](const auto &columns) TL_LAMBDA { census.add(columns); });
    return census.survey();
}

void narrow_panel(tl_address to, const ShortScales &scales, const Panels &from, int64_t first_column,
                  Span channels, int64_t depth) {
    const float *inverse = scales.inverse_factors + channels.start;
    Floats steps[kTileVectors];
    for (int v = 0; v < kTileVectors; v++)
        steps[v] = inverse_or_zero(load(scales.units + first_column + v * kLanes));
    with_float_type(from.dtype, [&](auto *type) TL_LAMBDA {
        const auto integers = [&, data = as(type, from.data)](int64_t c, int v) TL_LAMBDA {
            return c < channels.count
                       ? to_integers(load(data + c * kPanel + v * kLanes), steps[v] * inverse[c])
                       : Words{};
        };
        for (int64_t c = 0; c < depth; c += 2)
#pragma GCC unroll 4
            for (int v = 0; v < kTileVectors; v++)
                store(at<int32_t>(to) + c / 2 * kPanel + v * kLanes,
                      bit_cast<Ints>((integers(c, v) & 0xFFFF) | integers(c + 1, v) << 16));
    });
}

void narrow_matrix(const ShortLayout &layout, const PackedMatrices &matrix, tl_address packed) {
    const ShortWeights weights(layout, packed);
    parallel_ranges(divide_up(layout.n, kPanel), layout.depth() * kPanel, [&](int64_t begin, int64_t end) {
        for (int64_t first = begin * kPanel; first < end * kPanel; first += kPanel)
            for (int64_t tap = 0; tap < layout.taps; tap++)
                narrow_panel(weights.block(0, {tap * layout.tap_depth(), 0}, {first, 0}, nullptr).data,
                             weights.scales(0),
                             matrix.block(0, {tap * layout.channels, 0}, {first, 0}, nullptr), first,
                             {0, layout.channels}, layout.tap_depth());
    });
}

int64_t packed_short_bytes(int64_t k, int64_t n, int64_t taps) { return ShortLayout(k, n, taps).bytes(); }

int pack_shorts(int64_t k, int64_t n, int64_t taps, tl_address out, tl_address halves, int32_t *verdict) {
    const ShortLayout layout(k, n, taps);
    const PackedMatrices matrix(TL_FLOAT16, halves, k, 0);
    if ((*verdict = choose_scales(layout, matrix, out).verdict) == TL_SUITS)
        narrow_matrix(layout, matrix, out);
    return TL_OK;
}

} // namespace tl::TL_TARGET

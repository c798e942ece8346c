// Running sums, products and extremes. A total is a long chain of roundings, so floats keep it in float64.
#include "kernels/common.h"

namespace tl::TL_TARGET {
namespace {

constexpr int64_t kBlock = 256;

// Rounds to float32's precision, to odd, after which rounding to half gives what one rounding would.
TL_INLINE double rounded_to_odd(double value) {
    constexpr uint64_t dropped = (uint64_t{1} << 29) - 1;
    const uint64_t bits = bit_cast<uint64_t>(value);
    return bit_cast<double>((bits | ((bits & dropped) + dropped)) & ~dropped);
}

template <class Total> const Total *read_terms(Total *buffer, int dtype, tl_address from, int64_t count) {
    if (size_of(dtype) == sizeof(Total)) return at<Total>(from);
    float terms[kBlock];
    read_floats(terms, dtype, from, count);
    for (int64_t i = 0; i < count; i++) buffer[i] = terms[i];
    return buffer;
}

template <class Total> void write_totals(int dtype, tl_address to, const Total *totals, int64_t count) {
    if (size_of(dtype) == sizeof(Total)) {
        __builtin_memcpy(at<Total>(to), totals, count * sizeof(Total));
    } else if (dtype == TL_FLOAT32) {
        for (int64_t i = 0; i < count; i++) at<float>(to)[i] = totals[i];
    } else {
        float narrow[kBlock];
        for (int64_t i = 0; i < count; i++) narrow[i] = rounded_to_odd(totals[i]);
        convert(at<Half>(to), narrow, count);
    }
}

// Four terms are summed among themselves first, so that the chain of additions is a quarter as long.
template <class Total> void add_in_fours(Total *totals, Total total, const Total *terms, int64_t count) {
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
        const Total one = terms[i], two = one + terms[i + 1], three = two + terms[i + 2],
                    four = three + terms[i + 3];
        totals[i] = total + one, totals[i + 1] = total + two, totals[i + 2] = total + three,
        totals[i + 3] = total += four;
    }
    for (; i < count; i++) totals[i] = total += terms[i];
}

template <class Total, class Combine>
void scan_as(const tl_scan_plan &plan, const tl_address *operands, Total identity, const Combine &combine) {
    const int64_t length = plan.length, inner = plan.inner, pieces = divide_up(inner, kBlock);
    const int64_t in_size = size_of(plan.in_dtype), out_size = size_of(plan.out_dtype);
    parallel_ranges(
        plan.outer * pieces, 4 * length * smaller(inner, kBlock), [&](int64_t begin, int64_t end) {
            Total buffer[kBlock], totals[2 * kBlock];
            for (int64_t task = begin; task < end; task++) {
                const int64_t column = task % pieces * kBlock, width = smaller(kBlock, inner - column);
                const int64_t rows_at_once = pieces > 1 ? 1 : kBlock / width;
                Total *const next = totals + width; // follows the totals of the row before
                for (int64_t i = 0; i < width; i++) totals[i] = identity;
                for (int64_t row = 0; row < length; row += rows_at_once) {
                    const int64_t first = (task / pieces * length + row) * inner + column;
                    const int64_t count = smaller(rows_at_once, length - row) * width;
                    const Total *terms =
                        read_terms(buffer, plan.in_dtype, operands[1] + first * in_size, count);
                    if (Total total = *totals; width == 1 && plan.reduction == TL_SUM && in_size < 8)
                        add_in_fours(next, total, terms, count);
                    else if (width == 1)
                        for (int64_t i = 0; i < count; i++) next[i] = total = combine(total, terms[i]);
                    else
                        for (int64_t i = 0; i < count; i++) next[i] = combine(totals[i], terms[i]);
                    write_totals(plan.out_dtype, operands[0] + first * out_size, next, count);
                    __builtin_memcpy(totals, totals + count, width * sizeof(Total));
                }
            }
        });
}

template <class Total> void scan_as(const tl_scan_plan &plan, const tl_address *operands) {
    if (plan.reduction == TL_SUM) scan_as(plan, operands, -Total{}, [](Total a, Total b) { return a + b; });
    else scan_as(plan, operands, Total{1}, [](Total a, Total b) { return a * b; });
}

// Position ids are such sums. Integers need no buffer, since nothing is converted.
void add_integer_rows(const tl_scan_plan &plan, uint64_t *totals, const uint64_t *terms) {
    parallel_ranges(plan.outer, 4 * plan.length, [=, length = plan.length](int64_t begin, int64_t end) {
        for (int64_t first = begin * length; first < end * length; first += length)
            add_in_fours<uint64_t>(totals + first, 0, terms + first, length);
    });
}

template <class T, class Matches>
void find_records_by(const tl_scan_plan &plan, const tl_address *operands, const Matches &matches) {
    const int64_t length = plan.length, inner = plan.inner, size = size_of(plan.in_dtype);
    parallel_ranges(plan.outer * inner, 4 * length, [=](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; task++) {
            const int64_t top = task / inner * length * inner + task % inner;
            T buffer[kBlock], record{};
            for (int64_t first = 0, place = 0; first < length; first += kBlock) {
                const int64_t count = smaller(kBlock, length - first), start = top + first * inner;
                if constexpr (sizeof(T) == 4)
                    read_floats(buffer, plan.in_dtype, operands[1] + start * size, inner * size, count);
                else
                    for (int64_t i = 0; i < count; i++) buffer[i] = at<T>(operands[1])[start + i * inner];
                if (first == 0) record = *buffer;
                for (int64_t i = 0; i < count; i++) {
                    if (__builtin_expect(matches(buffer[i], record) || buffer[i] != buffer[i], 0))
                        record = buffer[i], place = first + i;
                    at<int64_t>(operands[0])[start + i * inner] = place;
                }
            }
        }
    });
}

template <class T> void find_records(const tl_scan_plan &plan, const tl_address *operands) {
    if (plan.reduction == TL_MAX) find_records_by<T>(plan, operands, [](T a, T b) { return a >= b; });
    else find_records_by<T>(plan, operands, [](T a, T b) { return a <= b; });
}

} // namespace

int scan(const tl_scan_plan *plan, const tl_address *operands) {
    if (plan->reduction == TL_MAX || plan->reduction == TL_MIN)
        (plan->in_dtype == TL_INT64     ? find_records<int64_t>
         : plan->in_dtype == TL_FLOAT64 ? find_records<double>
                                        : find_records<float>)(*plan, operands);
    else if (plan->in_dtype == TL_INT64 && plan->reduction == TL_SUM && plan->inner == 1)
        add_integer_rows(*plan, at<uint64_t>(operands[0]), at<uint64_t>(operands[1]));
    else if (plan->in_dtype == TL_INT64) scan_as<uint64_t>(*plan, operands);
    else scan_as<double>(*plan, operands);
    return TL_OK;
}

} // namespace tl::TL_TARGET

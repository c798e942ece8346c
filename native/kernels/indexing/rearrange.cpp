// Copies that pad, reverse, rotate or repeat, in one pass over the result.
#include "kernels/copy_bytes.h"

namespace tl::TL_TARGET {
namespace {

constexpr int64_t kPiece = 8192; // elements that are written together

struct ComplexBits {
    uint64_t parts[2];
};

// Rows of the result, `pitch` elements apart, and where they come from.
template <class T> struct Block {
    T *to;
    int64_t pitch, rows, columns;
    tl_address from;
    int64_t row_step, column_step;

    template <class Body> TL_LAMBDA void each_row(const Body &body) const {
        for (int64_t row = 0; row < rows; row++) body(to + row * pitch, from + row * row_step);
    }

    // Calls body(to, from) for groups of `Count` elements, of which the last may overlap the one before.
    template <int Count, class Body> TL_LAMBDA void each_group(const Body &body) const {
        each_row([&](T *out, tl_address in) TL_LAMBDA {
            for (int64_t i = 0; i < columns - Count; i += Count) body(out + i, in + i * column_step);
            body(out + columns - Count, in + (columns - Count) * column_step);
        });
    }

    template <int Count> TL_LAMBDA void write_in_groups() const {
        const auto with_step = [this](int64_t step) TL_LAMBDA {
            each_group<Count>([=](T *out, tl_address in) TL_LAMBDA {
                T group[Count];
                for (int i = 0; i < Count; i++) group[i] = at<T>(in)[i * step];
                __builtin_memcpy(out, group, sizeof group);
            });
        };
        if (column_step < 0) with_step(-1);
        else if (column_step > 0) with_step(1);
        else with_step(0);
    }

    TL_LAMBDA void write() const {
        constexpr int64_t size = sizeof(T), lanes = sizeof(Floats) / size;
        const bool is_packed = column_step == size || column_step == -size || column_step == 0;
        if (columns < 4) {
            for (int64_t i = 0; i < columns; i++)
                each_row([&](T *out, tl_address in) TL_LAMBDA { out[i] = *at<T>(in + i * column_step); });
        } else if (column_step == size && columns >= lanes) {
            each_row([&](T *out, tl_address in)
                         TL_LAMBDA { copy_bytes(address_of(out), in, columns * size); });
        } else if (is_packed) {
            if (columns >= lanes) write_in_groups<lanes>();
            else write_in_groups<4>();
        } else {
            each_group<1>([](T *out, tl_address in) TL_LAMBDA { *out = *at<T>(in); });
        }
    }
};

// Calls body(place, count, source, step) for each run's share of an axis from `begin` to `end`. A source of 0
// stands for the filler, here and in the base.
template <class Body>
TL_INLINE void each_run(const tl_runs &axis, int64_t begin, int64_t end, tl_address base, const Body &body) {
    int64_t start = 0;
    for (const tl_run *run = axis.runs; start < end; start += run++->length) {
        const int64_t first = larger(begin, start), count = smaller(end, start + run->length) - first;
        if (count <= 0) continue;
        const bool is_filled = !base || run->first == TL_FILLED;
        body(first, count, is_filled ? 0 : base + run->first + (first - start) * run->step,
             is_filled ? 0 : run->step);
    }
}

TL_INLINE int64_t length_of(const tl_runs &axis) {
    return axis.runs[0].length + axis.runs[1].length + axis.runs[2].length;
}

template <class T> void rearrange_as(const tl_rearrange_plan &plan, const tl_address *operands) {
    const int outer_rank = plan.rank - 2;
    const tl_runs &down = plan.axes[outer_rank], &across = plan.axes[outer_rank + 1];
    const int64_t height = length_of(down), width = length_of(across);
    const int64_t band = smaller(height, divide_up(kPiece, width)), bands = divide_up(height, band);
    const int64_t pieces = divide_up(width, kPiece);
    int64_t planes = 1;
    for (int d = 0; d < outer_rank; d++) planes *= length_of(plan.axes[d]);
    const int64_t cost = 64 + band * (4 + width / pieces / 2);
    parallel_ranges(planes * bands * pieces, cost, [&](int64_t begin, int64_t end) {
        int64_t plane = begin / pieces / bands, top = begin / pieces % bands * band,
                left = begin % pieces * kPiece;
        const auto write_rows = [&](int64_t row, int64_t rows, tl_address line, int64_t row_step) TL_LAMBDA {
            T *const to = at<T>(operands[0]) + (plane * height + row) * width;
            const auto write = [&](int64_t column, int64_t columns, tl_address from, int64_t step) TL_LAMBDA {
                const tl_address source = from ? from : operands[2];
                Block<T>{to + column, width, rows, columns, source, from ? row_step : 0, step}.write();
            };
            each_run(across, left, smaller(left + kPiece, width), line, write);
        };
        for (int64_t task = begin; task < end; task++) {
            tl_address corner = operands[1];
            for (int64_t d = outer_rank - 1, rest = plane; d >= 0; d--) {
                const int64_t length = length_of(plan.axes[d]), index = d ? rest % length : rest;
                each_run(plan.axes[d], index, index + 1, corner,
                         [&](int64_t, int64_t, tl_address from, int64_t) TL_LAMBDA { corner = from; });
                if (d) rest /= length;
            }
            each_run(down, top, smaller(top + band, height), corner, write_rows);
            if ((left += kPiece) < width) continue;
            left = 0;
            if ((top += band) >= height) top = 0, plane++;
        }
    });
}

} // namespace

int rearrange(const tl_rearrange_plan *plan, const tl_address *operands) {
    const int64_t size = plan->item_bytes;
    (size == 1   ? rearrange_as<uint8_t>
     : size == 2 ? rearrange_as<uint16_t>
     : size == 4 ? rearrange_as<uint32_t>
     : size == 8 ? rearrange_as<uint64_t>
                 : rearrange_as<ComplexBits>)(*plan, operands);
    return TL_OK;
}

int repeat_slices(const tl_repeat_slices_plan *plan, const tl_address *operands) {
    const int64_t length = plan->length, total = plan->total, bytes = plan->slice_bytes;
    Scratch<int64_t> storage(length + 1);
    int64_t *const starts = storage;
    starts[0] = 0;
    for (int64_t i = 0; i < length; i++) {
        const int64_t count = __atomic_load_n(at<int64_t>(operands[2]) + i, __ATOMIC_RELAXED);
        if (count < 0 || count > total - starts[i]) return TL_INDEX_OUT_OF_RANGE;
        starts[i + 1] = starts[i] + count;
    }
    if (starts[length] != total) return TL_INDEX_OUT_OF_RANGE;
    if (bytes == 0 || total == 0) return TL_OK;
    const auto repeat = [&](auto copy) {
        parallel_ranges(plan->outer * length, (1 + total / length) * (4 + bytes / 8),
                        [=](int64_t begin, int64_t end) {
                            int64_t i = begin % length;
                            tl_address to = operands[0] + (begin / length * total + starts[i]) * bytes;
                            for (int64_t slice = begin; slice < end; slice++, i = i + 1 < length ? i + 1 : 0)
                                for (int64_t left = starts[i + 1] - starts[i]; left > 0; left--, to += bytes)
                                    copy(to, operands[1] + slice * bytes);
                        });
    };
    if (bytes == 2) repeat([](tl_address to, tl_address from) { *at<uint16_t>(to) = *at<uint16_t>(from); });
    else repeat([=](tl_address to, tl_address from) { copy_bytes(to, from, bytes); });
    return TL_OK;
}

} // namespace tl::TL_TARGET

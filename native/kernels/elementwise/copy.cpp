// Copies, casts, concatenations and gathers.
#include "kernels/copy_bytes.h"
#include "kernels/elementwise/blocks.h"
#include "kernels/elementwise/tiles.h"
#include "runtime/casts.h"

namespace tl::TL_TARGET {
namespace {

void write_bytes(uint8_t *to, const float *from, int64_t count, bool as_flags) {
    const int64_t whole = count / kLanes * kLanes;
    for (int64_t i = 0; i < whole; i += kLanes) {
        const Floats x = load(from + i);
        if (as_flags) store_narrow(to + i, (x != 0) & 1);
        else if (!any(~(abs(x) < 0x1p31f))) store_narrow(to + i, __builtin_convertvector(x, Ints) & 0xFF);
        else cast_elements(TL_UINT8, address_of(to + i), 1, TL_FLOAT32, address_of(from + i), 4, kLanes);
    }
    cast_elements(as_flags ? TL_BOOL : TL_UINT8, address_of(to + whole), 1, TL_FLOAT32,
                  address_of(from + whole), 4, count - whole);
}

// A tile of the output (0) and of the input (1).
struct Tile {
    tl_address corner[2];
    int64_t rows, columns, row_stride[2], column_stride[2];

    Tile transposed() const {
        return {{corner[0], corner[1]},
                columns,
                rows,
                {column_stride[0], column_stride[1]},
                {row_stride[0], row_stride[1]}};
    }
};

// For a tile of 16-bit or 32-bit elements, a vector or more each way, whose input runs down its columns.
template <class T> void transpose_tile(const Tile &tile) {
    const int64_t in_stride = tile.column_stride[1], out_stride = tile.row_stride[0];
    for (int64_t top = 0; top < tile.rows; top += kLanes)
        for (int64_t left = 0; left < tile.columns; left += kLanes) {
            const int64_t row = smaller(top, tile.rows - kLanes),
                          column = smaller(left, tile.columns - kLanes);
            const tl_address in = tile.corner[1] + row * sizeof(T) + column * in_stride;
            const tl_address out = tile.corner[0] + row * out_stride + column * sizeof(T);
            Floats block[kLanes];
#pragma GCC unroll 16
            for (int i = 0; i < kLanes; i++) {
                if constexpr (sizeof(T) == 2)
                    block[i] = bit_cast<Floats>(load_integers(at<T>(in + i * in_stride)));
                else block[i] = load(at<float>(in + i * in_stride));
            }
            transpose(block);
#pragma GCC unroll 16
            for (int i = 0; i < kLanes; i++) {
                if constexpr (sizeof(T) == 2)
                    store_narrow(at<T>(out + i * out_stride), bit_cast<Ints>(block[i]));
                else store(at<float>(out + i * out_stride), block[i]);
            }
        }
}

template <class T> void copy_tile(const tl_loop &, const Tile &tile) {
    const int64_t columns = tile.columns, out_stride = tile.column_stride[0],
                  in_stride = tile.column_stride[1];
    if constexpr (sizeof(T) == 2 || sizeof(T) == 4)
        if (out_stride == sizeof(T) && tile.row_stride[1] == sizeof(T) && in_stride > out_stride &&
            smaller(tile.rows, columns) >= kLanes)
            return transpose_tile<T>(tile);
    const auto each_row = [tile](const auto &copy_row) TL_LAMBDA {
        for (int64_t row = 0; row < tile.rows; row++)
            copy_row(tile.corner[0] + row * tile.row_stride[0], tile.corner[1] + row * tile.row_stride[1]);
    };
    if (out_stride == sizeof(T) && in_stride == sizeof(T)) {
        each_row([=](tl_address out, tl_address in) TL_LAMBDA { copy_bytes(out, in, columns * sizeof(T)); });
    } else if (out_stride == sizeof(T) && in_stride == 0) {
        each_row([=](tl_address out, tl_address in) TL_LAMBDA {
            const T value = *at<T>(in);
            if (value == 0 && columns >= 1024)
                return void(__builtin_memset(at<T>(out), 0, columns * sizeof(T)));
            for (int64_t i = 0; i < columns; i++) at<T>(out)[i] = value;
        });
    } else {
        each_row([=](tl_address out, tl_address in) TL_LAMBDA {
#pragma GCC unroll 4
            for (int64_t i = 0; i < columns; i++) *at<T>(out + i * out_stride) = *at<T>(in + i * in_stride);
        });
    }
}

// Drops the bits that float32 lacks, and sets the last kept one if any was set: a later rounding to half then
// gives what one rounding would.
void narrow_to_odd(float *to, const uint64_t *from, int64_t count) {
    constexpr uint64_t dropped = (1 << 29) - 1;
    for (int64_t i = 0; i < count; i++)
        to[i] = static_cast<float>(bit_cast<double>((from[i] | ((from[i] & dropped) + dropped)) & ~dropped));
}

template <class To, class From, class Value = To>
bool cast_each(tl_address out, tl_address in, int64_t count) {
    for (int64_t i = 0; i < count; i++) at<To>(out)[i] = static_cast<Value>(at<From>(in)[i]);
    return true;
}

// The casts of masks, indices and doubles that are common enough for loops of their own.
bool cast_dense(int to, tl_address out, int from, tl_address in, int64_t count) {
    if (from == TL_BOOL && to == TL_INT64) return cast_each<int64_t, uint8_t, bool>(out, in, count);
    if (from == TL_INT64 && to == TL_BOOL) return cast_each<uint8_t, int64_t, bool>(out, in, count);
    if (from == TL_INT32 && to == TL_INT64) return cast_each<int64_t, int32_t>(out, in, count);
    if (from == TL_INT64 && to == TL_INT32) return cast_each<int32_t, int64_t>(out, in, count);
    if (from == TL_FLOAT32 && to == TL_FLOAT64) return cast_each<double, float>(out, in, count);
    return from == TL_FLOAT64 && to == TL_FLOAT32 && cast_each<float, double>(out, in, count);
}

void cast_row(int to, tl_address out, int64_t out_stride, int from, tl_address in, int64_t in_stride,
              int64_t count) {
    if (out_stride == size_of(to) && in_stride == size_of(from) && cast_dense(to, out, from, in, count))
        return;
    if (to == TL_FLOAT32 && out_stride == 4) return read_floats(at<float>(out), from, in, in_stride, count);
    if (from == TL_FLOAT32 && in_stride == 4) return write_floats(to, out, out_stride, at<float>(in), count);
    // Passing through float32 must still round only once. An integer that it lacks is beyond half's range.
    const bool through_float = to == TL_FLOAT16 ? from != TL_FLOAT64 || in_stride == 8
                                                : from == TL_FLOAT32 || from == TL_FLOAT16 ||
                                                      (size_of(from) <= 2 && to == TL_BFLOAT16);
    if (!through_float) return cast_elements(to, out, out_stride, from, in, in_stride, count);
    alignas(64) float wide[kBlock];
    for (int64_t done = 0; done < count; done += kBlock) {
        const int64_t part = smaller(kBlock, count - done);
        if (from == TL_FLOAT64) narrow_to_odd(wide, at<uint64_t>(in) + done, part);
        else read_floats(wide, from, in + done * in_stride, in_stride, part);
        write_floats(to, out + done * out_stride, out_stride, wide, part);
    }
}

void cast_tile(const tl_loop &loop, const Tile &tile) {
    for (int64_t row = 0; row < tile.rows; row++)
        cast_row(loop.dtypes[0], tile.corner[0] + row * tile.row_stride[0], tile.column_stride[0],
                 loop.dtypes[1], tile.corner[1] + row * tile.row_stride[1], tile.column_stride[1],
                 tile.columns);
}

// Items `begin` to `end`, of which each slice of the input gives `count`. A Size of 0 stands for any other.
template <int Size>
void gather_items(tl_address out, tl_address in, const int64_t *offsets, int64_t count, int64_t slice_bytes,
                  int64_t item_bytes, int64_t begin, int64_t end) {
    const int64_t size = Size ? Size : item_bytes;
    tl_address source = in + begin / count * slice_bytes;
    for (int64_t item = begin, i = begin % count; item < end; item++) {
        copy_bytes(out + item * size, source + offsets[i], size);
        if (++i == count) i = 0, source += slice_bytes;
    }
}

} // namespace

void read_floats(float *to, int dtype, tl_address from, int64_t stride, int64_t count) {
    if (stride == size_of(dtype)) {
        switch (dtype) {
        case TL_FLOAT16: return convert(to, at<Half>(from), count);
        case TL_FLOAT32: return convert(to, at<float>(from), count);
        case TL_BFLOAT16: return convert(to, at<BrainFloat>(from), count);
        case TL_UINT8: return convert(to, at<uint8_t>(from), count);
        case TL_INT8: return convert(to, at<int8_t>(from), count);
        case TL_INT32: return convert(to, at<int32_t>(from), count);
        case TL_BOOL:
            return for_each_vector(count, [=](int64_t i, int64_t lanes) TL_LAMBDA {
                const Floats bytes = load_some(at<uint8_t>(from) + i, lanes);
                store_some(to + i, at_most(splat(1), bytes), lanes);
            });
        }
    }
    if (stride == 0 && count > 1) {
        read_floats(to, dtype, from, size_of(dtype), 1);
        return fill(to, *to, count);
    }
    if (dtype != TL_FLOAT16) return cast_elements(TL_FLOAT32, address_of(to), 4, dtype, from, stride, count);
    for (int64_t done = 0; done < count; done += 128) {
        Half gathered[128];
        const int64_t part = smaller(128, count - done);
        for (int64_t i = 0; i < part; i++) gathered[i] = *at<Half>(from + (done + i) * stride);
        convert(to + done, gathered, part);
    }
}

void write_floats(int dtype, tl_address to, int64_t stride, const float *from, int64_t count) {
    if (stride == size_of(dtype)) {
        switch (dtype) {
        case TL_FLOAT16: return convert(at<Half>(to), from, count);
        case TL_FLOAT32: return convert(at<float>(to), from, count);
        case TL_BFLOAT16: return convert(at<BrainFloat>(to), from, count);
        case TL_BOOL:
        case TL_UINT8:
        case TL_INT8: return write_bytes(at<uint8_t>(to), from, count, dtype == TL_BOOL);
        }
    }
    if (dtype != TL_FLOAT16) return cast_elements(dtype, to, stride, TL_FLOAT32, address_of(from), 4, count);
    for (int64_t done = 0; done < count; done += 128) {
        Half rounded[128];
        const int64_t part = smaller(128, count - done);
        convert(rounded, from + done, part);
        for (int64_t i = 0; i < part; i++) *at<Half>(to + (done + i) * stride) = rounded[i];
    }
}

void cast_run(int to, tl_address out, int from, tl_address in, int64_t count) {
    cast_row(to, out, size_of(to), from, in, size_of(from), count);
}

int copy(const tl_loop *loop, tl_address out, tl_address in) {
    const int64_t size = size_of(loop->dtypes[1]), in_stride = loop->strides[2 * loop->rank - 1];
    // A transposing copy goes in narrow tiles, which use all of each cache line that they load.
    const bool transposing = in_stride > 8 * size && loop->shape[loop->rank - 2] > 1;
    const Tiling tiling = Tiling::of(*loop, 4096, transposing ? 64 : INT64_MAX);
    const auto move = loop->dtypes[0] != loop->dtypes[1] ? cast_tile
                      : size == 1                        ? copy_tile<uint8_t>
                      : size == 2                        ? copy_tile<uint16_t>
                      : size == 4                        ? copy_tile<uint32_t>
                                                         : copy_tile<uint64_t>;
    const tl_address bases[] = {out, in};
    tiling.walk_in_parallel(bases, transposing ? 4 : 1,
                            [&](const tl_address *corner, int64_t rows, int64_t columns) {
                                const Tile tile{{corner[0], corner[1]},
                                                rows,
                                                columns,
                                                {tiling.row_stride(0), tiling.row_stride(1)},
                                                {tiling.column_stride(0), tiling.column_stride(1)}};
                                // Rows as short as an image's colours are all overhead.
                                move(*loop, columns <= 4 && rows > 4 * columns ? tile.transposed() : tile);
                            });
    return TL_OK;
}

int join(const tl_join_plan *plan, const tl_address *operands) {
    for (int64_t i = 0; i < plan->count; i++)
        copy(plan->loops[i], operands[0] + plan->offsets[i], operands[i + 1]);
    return TL_OK;
}

int gather(tl_address out, tl_address in, tl_address indices, int64_t outer, int64_t length, int64_t count,
           int64_t item_bytes, int allow_negative) {
    // Checked as a private copy, which no other thread can change before it is used.
    Scratch<int64_t> offsets(count);
    for (int64_t i = 0; i < count; i++) {
        const int64_t index = at<int64_t>(indices)[i];
        if (index >= length || index < (allow_negative ? -length : 0)) return TL_INDEX_OUT_OF_RANGE;
        offsets[i] = (index < 0 ? index + length : index) * item_bytes;
    }
    if (item_bytes == 0) return TL_OK;
    const auto copy_items = item_bytes == 2   ? gather_items<2>
                            : item_bytes == 4 ? gather_items<4>
                                              : gather_items<0>;
    parallel_ranges(outer * count, 8 + item_bytes / 4, [&](int64_t begin, int64_t end) {
        copy_items(out, in, offsets, count, length * item_bytes, item_bytes, begin, end);
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET

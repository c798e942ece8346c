// Reading a table at a position for each element.
#include "kernels/indexing/lookup.h"

namespace tl::TL_TARGET {
namespace {

template <class T>
bool take_row(const tl_lookup &lookup, const Tiling &tiling, T *out, tl_address places, tl_address table,
              int64_t count) {
    const Positions positions(lookup);
    const int64_t stride = lookup.stride, place_step = tiling.column_stride(1),
                  table_step = tiling.column_stride(2);
    if (place_step == 0 && table_step == sizeof(T)) {
        const uint64_t position = positions.read(places);
        if (position >= positions.length) return false;
        return __builtin_memcpy(out, at<T>(table + position * stride), count * sizeof(T)), true;
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++, places += place_step, table += table_step) {
        const uint64_t position = positions.read(places);
        if (position >= positions.length) return false;
        out[i] = *at<T>(table + position * stride);
    }
    return true;
}

bool locate_row(const tl_lookup &lookup, const Tiling &tiling, int64_t *out, tl_address places,
                tl_address bases, int64_t count) {
    const Positions positions(lookup);
    for (int64_t i = 0; i < count; i++) {
        const uint64_t position = positions.read(places + i * tiling.column_stride(1));
        if (position >= positions.length) return false;
        out[i] = *at<int64_t>(bases + i * tiling.column_stride(2)) + position * lookup.stride;
    }
    return true;
}

template <class T, class Row>
int each_row(const tl_lookup &lookup, T *type, const tl_address *operands, const Row &read_row) {
    const Tiling tiling = Tiling::of(lookup.loop, 4096);
    int status = TL_OK;
    tiling.walk_in_parallel(operands, 4, [&](const tl_address *tile, int64_t rows, int64_t columns) {
        for (int64_t row = 0; row < rows; row++) {
            const auto start = [&](int operand) { return tile[operand] + row * tiling.row_stride(operand); };
            if (!read_row(lookup, tiling, as(type, start(0)), start(1), start(2), columns))
                __atomic_store_n(&status, TL_INDEX_OUT_OF_RANGE, __ATOMIC_RELAXED);
        }
    });
    return status;
}

} // namespace

int take(const tl_take_plan *plan, const tl_address *operands) {
    int status;
    with_bits_type(plan->loop.dtypes[0], [&](auto *type) {
        status = each_row(*plan, type, operands, take_row<decltype(element_of(type))>);
    });
    return status;
}

int locate(const tl_locate_plan *plan, const tl_address *operands) {
    return each_row(*plan, static_cast<int64_t *>(nullptr), operands, locate_row);
}

} // namespace tl::TL_TARGET

// Walks a loop nest in tiles over its last two dimensions.
#pragma once

#include "kernels/common.h"

namespace tl::TL_TARGET {

struct Tiling {
    const tl_loop &loop;
    int64_t tile_rows, tile_columns;

    int64_t rows() const { return loop.shape[loop.rank - 2]; }
    int64_t columns() const { return loop.shape[loop.rank - 1]; }
    int64_t row_stride(int operand) const { return loop.strides[(operand + 1) * loop.rank - 2]; }
    int64_t column_stride(int operand) const { return loop.strides[(operand + 1) * loop.rank - 1]; }
    int64_t across() const { return divide_up(columns(), tile_columns); }
    int64_t down() const { return divide_up(rows(), tile_rows); }
    int64_t count() const { return loop_size(loop, loop.rank - 2) * down() * across(); }

    // All of a tile's rows if each follows on from the last in this operand, or else one.
    int64_t rows_in_a_run(int operand, int64_t rows, int64_t columns) const {
        return row_stride(operand) == columns * column_stride(operand) ? rows : 1;
    }

    // Tiles of at most `elements`, spanning several rows when rows are short.
    static Tiling of(const tl_loop &loop, int64_t elements, int64_t max_columns = INT64_MAX) {
        const int64_t columns = larger(1, smaller(loop.shape[loop.rank - 1], smaller(elements, max_columns)));
        return {loop, larger(1, smaller(loop.shape[loop.rank - 2], elements / columns)), columns};
    }

    // Calls body(addresses, rows, columns) for tiles `begin` to `end`.
    template <class Body>
    void walk(const tl_address *bases, int64_t begin, int64_t end, const Body &body) const {
        const int64_t per_row = across(), per_plane = per_row * down();
        int64_t plane = begin / per_plane, row = begin % per_plane / per_row * tile_rows;
        int64_t column = begin % per_row * tile_columns, offsets[TL_MAX_OPERANDS];
        loop_offsets(loop, loop.rank - 2, plane, offsets);
        for (int64_t tile = begin; tile < end; tile++) {
            tl_address addresses[TL_MAX_OPERANDS];
            for (int i = 0; i < loop.operands; i++)
                addresses[i] = bases[i] + offsets[i] + row * row_stride(i) + column * column_stride(i);
            body(addresses, smaller(tile_rows, rows() - row), smaller(tile_columns, columns() - column));
            if ((column += tile_columns) < columns()) continue;
            column = 0;
            if ((row += tile_rows) < rows()) continue;
            row = 0;
            loop_offsets(loop, loop.rank - 2, ++plane, offsets);
        }
    }

    template <class Body>
    void walk_in_parallel(const tl_address *bases, int64_t cost, const Body &body) const {
        parallel_ranges(count(), cost * tile_rows * tile_columns,
                        [&](int64_t begin, int64_t end) { walk(bases, begin, end, body); });
    }
};

} // namespace tl::TL_TARGET

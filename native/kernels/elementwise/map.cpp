// Runs elementwise programs: operands are widened into small float32 registers that stay in L1,
// and the result is rounded once.
#include "kernels/elementwise/functions.h"
#include "kernels/elementwise/tiles.h"
#include "runtime/half_tables.h"

namespace tl::TL_TARGET {
namespace {

constexpr int64_t kRegisterFloats = 512;
constexpr int64_t kDirectTile = 4096;

// An output of this size would not stay in the caches, so writing past them spares reading it first.
constexpr int64_t kStreamedBytes = 16 << 20, kStreamedPiece = 512;

// If the loop is one long dense run, computes it as piece(to, byte offset, count) and streams it out.
template <class Piece>
bool run_streamed(const tl_loop &loop, const tl_address *operands, const Piece &piece) {
    const int64_t size = size_of(loop.dtypes[0]), bytes = loop.shape[1] * size;
    if (loop.rank != 2 || loop.shape[0] != 1 || bytes < kStreamedBytes || operands[0] % 64) return false;
    for (int i = 0; i < loop.operands; i++)
        if (loop.strides[2 * i + 1] != size || (i > 0 && operands[i] == operands[0])) return false;
    parallel_ranges(bytes / kStreamedPiece, kStreamedPiece, [&](int64_t begin, int64_t end) {
        alignas(64) char buffer[kStreamedPiece];
        for (int64_t offset = begin * kStreamedPiece; offset < end * kStreamedPiece;
             offset += kStreamedPiece) {
            piece(address_of(buffer), offset, kStreamedPiece / size);
            for (int64_t line = 0; line < kStreamedPiece; line += 64) {
                for (int i = 1; i < loop.operands; i++)
                    __builtin_prefetch(at<char>(operands[i] + offset + line + 1536));
                stream_line(at<char>(operands[0] + offset + line), buffer + line);
            }
        }
        finish_streaming();
    });
    const int64_t done = bytes / kStreamedPiece * kStreamedPiece;
    piece(operands[0] + done, done, (bytes - done) / size);
    return true;
}

void look_up_row(Half *out, const Half *table, const Half *in, int64_t count) {
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) look_up(out + i, table, in + i);
    for (; i < count; i++) out[i] = table[in[i].bits];
}

void run_table(const tl_loop &loop, const tl_address *operands, const Half *table) {
    const auto piece = [&](tl_address to, int64_t offset, int64_t count) {
        look_up_row(at<Half>(to), table, at<Half>(operands[1] + offset), count);
    };
    if (run_streamed(loop, operands, piece)) return;
    const Tiling tiling = Tiling::of(loop, kDirectTile);
    const int64_t out_stride = tiling.column_stride(0), in_stride = tiling.column_stride(1);
    tiling.walk_in_parallel(operands, 3, [&](const tl_address *tile, int64_t rows, int64_t columns) {
        for (int64_t row = 0; row < rows; row++) {
            const tl_address out = tile[0] + row * tiling.row_stride(0);
            const tl_address in = tile[1] + row * tiling.row_stride(1);
            if (out_stride == 2 && in_stride == 2) look_up_row(at<Half>(out), table, at<Half>(in), columns);
            else
                for (int64_t i = 0; i < columns; i++)
                    *at<Half>(out + i * out_stride) = table[at<Half>(in + i * in_stride)->bits];
        }
    });
}

// Whether the second of two inputs is one float32, in all or along each long row.
bool ends_in_number(const tl_loop &loop) {
    if (loop.operands != 3 || loop.dtypes[2] != TL_FLOAT32) return false;
    for (int d = loop.shape[loop.rank - 1] < 64 ? 0 : loop.rank - 1; d < loop.rank; d++)
        if (loop.strides[2 * loop.rank + d] != 0) return false;
    return true;
}

// Whether the program is one function of its inputs in their order, all but a number in the output's dtype.
bool is_plain_call(const tl_map_plan &plan, const Function &function) {
    const tl_loop &loop = plan.loop;
    if (plan.length != 1 || loop.operands != function.arity + 1) return false;
    for (int i = 0; i < function.arity; i++)
        if (plan.code->arguments[i] != i ||
            (loop.dtypes[i + 1] != loop.dtypes[0] && !(i == 1 && ends_in_number(loop))))
            return false;
    return true;
}

bool run_direct(const tl_loop &loop, const tl_address *operands, const Function &function) {
    const int dtype = loop.dtypes[0], last = loop.operands - 1;
    const bool has_number = ends_in_number(loop);
    DirectLoop *const row_loop =
        dtype == TL_FLOAT16   ? (has_number ? function.on_halves_and_number : function.on_halves)
        : dtype == TL_FLOAT32 ? (has_number ? function.on_floats_and_number : function.on_floats)
                              : nullptr;
    for (int i = 0; i <= last - has_number; i++)
        if (!row_loop || loop.strides[(i + 1) * loop.rank - 1] != size_of(dtype)) return false;
    if (loop.rank == 2 && loop.shape[0] == 1 && loop.shape[1] <= kDirectTile) {
        row_loop(operands[0], operands[1], operands[last], loop.shape[1]);
        return true;
    }
    const auto piece = [&](tl_address to, int64_t offset, int64_t count) {
        row_loop(to, operands[1] + offset, operands[last] + offset, count);
    };
    if (run_streamed(loop, operands, piece)) return true;
    const Tiling tiling = Tiling::of(loop, kDirectTile);
    tiling.walk_in_parallel(
        operands, function.cost, [&](const tl_address *tile, int64_t rows, int64_t columns) {
            // In locals, or each short row would load them all again.
            DirectLoop *const run = row_loop;
            const int64_t steps[] = {tiling.row_stride(0), tiling.row_stride(1), tiling.row_stride(last)};
            tl_address out = tile[0], a = tile[1], b = tile[last];
            for (; rows > 0; rows--, out += steps[0], a += steps[1], b += steps[2]) run(out, a, b, columns);
        });
    return true;
}

void run_program_on(const tl_map_plan &plan, const Tiling &tiling, const tl_address *operands, int64_t begin,
                    int64_t end) {
    const tl_loop &loop = plan.loop;
    const int inputs = loop.operands - 1;
    const int64_t size = whole_vectors(tiling.tile_rows * tiling.tile_columns);
    Scratch<float> registers(plan.register_count * size);
    for (int i = 0; i < inputs + plan.constant_count; i++)
        fill(registers + i * size, i < inputs ? 1 : plan.constants[i - inputs], size);
    // A broadcast operand is often the same from one tile to the next.
    tl_address held[TL_MAX_OPERANDS] = {};
    int64_t held_rows = 0, held_columns = 0;
    tiling.walk(operands, begin, end, [&](const tl_address *tile, int64_t rows, int64_t columns) {
        const bool same_size = rows == held_rows && columns == held_columns;
        held_rows = rows, held_columns = columns;
        for (int i = 1; i <= inputs; i++) {
            if (same_size && held[i] == tile[i]) continue;
            held[i] = tile[i];
            const int64_t run = tiling.rows_in_a_run(i, rows, columns);
            for (int64_t row = 0; row < rows; row += run)
                read_floats(registers + (i - 1) * size + row * columns, loop.dtypes[i],
                            tile[i] + row * tiling.row_stride(i), tiling.column_stride(i), run * columns);
        }
        float *result = nullptr;
        for (const tl_instruction *step = plan.code; step < plan.code + plan.length; step++) {
            result = registers + step->result * size;
            function_at(step->function)
                .on_registers(result, registers + step->arguments[0] * size,
                              registers + step->arguments[1] * size, registers + step->arguments[2] * size,
                              rows * columns);
        }
        const int64_t run = tiling.rows_in_a_run(0, rows, columns);
        for (int64_t row = 0; row < rows; row += run)
            write_floats(loop.dtypes[0], tile[0] + row * tiling.row_stride(0), tiling.column_stride(0),
                         result + row * columns, run * columns);
    });
}

} // namespace

int map(const tl_map_plan *plan, const tl_address *operands) {
    const Function &first = function_at(plan->code->function);
    if (is_plain_call(*plan, first)) {
        if (run_direct(plan->loop, operands, first)) return TL_OK;
        if (first.exact && plan->loop.dtypes[0] == TL_FLOAT16) {
            run_table(plan->loop, operands, half_table(plan->code->function, first.exact));
            return TL_OK;
        }
    }
    int64_t cost = 1;
    for (int i = 0; i < plan->length; i++) cost += function_at(plan->code[i].function).cost;
    const Tiling tiling = Tiling::of(plan->loop, kRegisterFloats);
    parallel_ranges(tiling.count(), cost * tiling.tile_rows * tiling.tile_columns,
                    [&](int64_t begin, int64_t end) { run_program_on(*plan, tiling, operands, begin, end); });
    return TL_OK;
}

} // namespace tl::TL_TARGET

// Runs elementwise programs: operands are widened into small float32 registers that stay in L1,
// and the result is rounded once.
#include "kernels/elementwise/functions.h"
#include "kernels/elementwise/tiles.h"
#include "kernels/indexing/lookup.h"
#include "runtime/half_tables.h"

namespace tl::TL_TARGET {
namespace {

constexpr int64_t kRegisterFloats = 512;
constexpr int64_t kDirectTile = 4096;
constexpr int64_t kLongRow = 16;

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

// Whether the program is one function of its inputs in their order.
bool is_plain_call(const tl_map_plan &plan, const Function &function) {
    if (plan.length != 1 || plan.loop.operands != function.arity + 1) return false;
    for (int i = 0; i < function.arity; i++)
        if (plan.code->arguments[i] != i) return false;
    return true;
}

int64_t column_stride(const tl_loop &loop, int operand) {
    return loop.strides[(operand + 1) * loop.rank - 1];
}

bool has_dense_rows(const tl_loop &loop, int operand) {
    return loop.dtypes[operand] == loop.dtypes[0] && column_stride(loop, operand) == size_of(loop.dtypes[0]);
}

bool is_named(const Function &function, const char *name) { return !__builtin_strcmp(function.name, name); }

// Computes function_of(row)(vector) over a tile's dense rows, with no call for each. A row's last vector is
// read first, so it may overlap the one before even in place.
template <class FunctionOf>
void map_rows(const Tiling &tiling, const tl_address *tile, int input, int64_t rows, int64_t columns,
              FunctionOf function_of) {
    const int64_t out_step = tiling.row_stride(0), in_step = tiling.row_stride(input),
                  last = columns - kLanes;
    with_float_type(tiling.loop.dtypes[0], [=, to = tile[0], from = tile[input]](auto *type) {
        for (int64_t row = 0; row < rows; row++) {
            auto *const out = as(type, to + row * out_step), *const in = as(type, from + row * in_step);
            const auto function = function_of(row);
            if (last < 0) {
                store_some(out, function(load_some(in, columns)), columns);
                continue;
            }
            const Floats tail = function(load(in + last));
            int64_t i = 0;
            for (; i + 3 * kLanes <= last; i += 3 * kLanes)
                for (int v = 0; v < 3; v++) store(out + i + v * kLanes, function(load(in + i + v * kLanes)));
            for (; i < last; i += kLanes) store(out + i, function(load(in + i)));
            store(out + last, tail);
        }
    });
}

// Rows this short are mostly tails, so they go into registers together.
bool has_short_rows(const tl_loop &loop) {
    return loop.shape[loop.rank - 1] < kLongRow && loop.shape[loop.rank - 2] > 1;
}

// Calls `run` on each row of the output and two inputs. Where that is harmless, a row ends with a whole
// vector that overlaps the one before, which is quicker than a part of one.
void run_rows(DirectLoop *run, const tl_address (&first)[3], const int64_t (&steps)[3], int64_t size,
              int64_t b_size, int64_t rows, int64_t columns) {
    tl_address out = first[0], a = first[1], b = first[2];
    const int64_t steps_of[] = {steps[0], steps[1], steps[2]}, last = columns - kLanes;
    const int64_t tail = last > 0 && out != a && out != b ? columns % kLanes : 0;
    for (; rows > 0; rows--, out += steps_of[0], a += steps_of[1], b += steps_of[2]) {
        run(out, a, b, columns - tail);
        if (__builtin_expect(tail, 0)) run(out + last * size, a + last * size, b + last * b_size, kLanes);
    }
}

// For dense rows between two numbers.
bool run_clamp(const tl_loop &loop, const tl_address *operands, const Function &function) {
    if (!is_named(function, "clamp") || !has_dense_rows(loop, 0) || !has_dense_rows(loop, 1)) return false;
    if (loop.dtypes[0] != TL_FLOAT16 && loop.dtypes[0] != TL_FLOAT32) return false;
    for (int i = 2 * loop.rank; i < 4 * loop.rank; i++)
        if (loop.strides[i] != 0) return false;
    float bounds[2];
    for (int i = 0; i < 2; i++) read_floats(bounds + i, loop.dtypes[2 + i], operands[2 + i], 1);
    if (!(bounds[0] <= bounds[1])) return false; // a NaN has to reach every result
    const Tiling tiling = Tiling::of(loop, kDirectTile);
    tiling.walk_in_parallel(operands, 1, [&](const tl_address *tile, int64_t rows, int64_t columns) {
        map_rows(tiling, tile, 1, rows, columns, [low = bounds[0], high = bounds[1]](int64_t) {
            return [=](Floats x) TL_LAMBDA { return clamp(x, splat(low), splat(high)); };
        });
    });
    return true;
}

// For an input of any dtype that is one number along each row, beside one whose rows are dense.
bool run_with_numbers(const tl_loop &loop, const tl_address *operands, const Function &function) {
    if (function.arity != 2) return false;
    const int number = column_stride(loop, 2) == 0 ? 2 : 1, other = 3 - number;
    DirectLoop *const row_loop = loop.dtypes[0] == TL_FLOAT16   ? function.on_halves_and_number
                                 : loop.dtypes[0] == TL_FLOAT32 ? function.on_floats_and_number
                                                                : nullptr;
    const bool multiplies = is_named(function, "mul"), adds = is_named(function, "add");
    if (number == 1 && !(multiplies || adds || is_named(function, "sub"))) return false;
    if (!row_loop || column_stride(loop, number) != 0 || !has_dense_rows(loop, 0) ||
        !has_dense_rows(loop, other))
        return false;
    const Tiling tiling = Tiling::of(loop, kDirectTile);
    tiling.walk_in_parallel(
        operands, function.cost, [&](const tl_address *tile, int64_t rows, int64_t columns) {
            float numbers[kDirectTile];
            read_floats(numbers, loop.dtypes[number], tile[number], tiling.row_stride(number), rows);
            const auto map_with = [&](auto combine) {
                map_rows(tiling, tile, other, rows, columns, [=, first = &*numbers](int64_t row) {
                    return [=, y = splat(first[row])](Floats x) TL_LAMBDA { return combine(x, y); };
                });
            };
            if (multiplies) return map_with([](Floats x, Floats y) TL_LAMBDA { return x * y; });
            if (adds) return map_with([](Floats x, Floats y) TL_LAMBDA { return x + y; });
            if (number == 1) return map_with([](Floats x, Floats y) TL_LAMBDA { return y - x; });
            run_rows(row_loop, {tile[0], tile[other], address_of(numbers)},
                     {tiling.row_stride(0), tiling.row_stride(other), sizeof(float)}, size_of(loop.dtypes[0]),
                     0, rows, columns);
        });
    return true;
}

bool run_direct(const tl_loop &loop, const tl_address *operands, const Function &function) {
    const int dtype = loop.dtypes[0], last = loop.operands - 1;
    DirectLoop *const row_loop = dtype == TL_FLOAT16   ? function.on_halves
                                 : dtype == TL_FLOAT32 ? function.on_floats
                                                       : nullptr;
    for (int i = 0; i <= last; i++)
        if (!row_loop || !has_dense_rows(loop, i)) return false;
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
            run_rows(row_loop, {tile[0], tile[1], tile[last]},
                     {tiling.row_stride(0), tiling.row_stride(1), tiling.row_stride(last)}, size_of(dtype),
                     size_of(dtype), rows, columns);
        });
    return true;
}

// Calls move(packed element, element) on all of an operand's tile, whose rows are short or hold
// every second element.
template <class Move>
void pack_with(const Tiling &tiling, int operand, tl_address packed, tl_address tile, int64_t rows,
               int64_t columns, const Move &move) {
    const int64_t down = tiling.row_stride(operand), across = tiling.column_stride(operand);
    with_bits_type(tiling.loop.dtypes[operand], [=](auto *type) {
        if (columns >= kLongRow) // a constant step lets the compiler vectorize it
            for (int64_t row = 0; row < rows; row++)
                for (int64_t i = 0; i < columns; i++)
                    move(as(type, packed)[row * columns + i], as(type, tile + row * down)[2 * i]);
        else
            for (int64_t i = 0; i < columns; i++)
#pragma GCC unroll 4
                for (int64_t row = 0; row < rows; row++)
                    move(as(type, packed)[row * columns + i], *as(type, tile + row * down + i * across));
    });
}

void read_tile(float *to, const Tiling &tiling, int operand, tl_address tile, int64_t rows, int64_t columns) {
    const int dtype = tiling.loop.dtypes[operand];
    const int64_t run = tiling.rows_in_a_run(operand, rows, columns), across = tiling.column_stride(operand);
    if (columns < kLongRow ? run < rows : across == 2 * size_of(dtype)) {
        uint64_t packed[kRegisterFloats];
        pack_with(tiling, operand, address_of(packed), tile, rows, columns,
                  [](auto &own, auto &element) { own = element; });
        return read_floats(to, dtype, address_of(packed), rows * columns);
    }
    for (int64_t row = 0; row < rows; row += run)
        read_floats(to + row * columns, dtype, tile + row * tiling.row_stride(operand), across,
                    run * columns);
}

void write_tile(const Tiling &tiling, tl_address tile, const float *from, int64_t rows, int64_t columns) {
    const int dtype = tiling.loop.dtypes[0];
    const int64_t run = tiling.rows_in_a_run(0, rows, columns);
    if (columns < kLongRow && run < rows) {
        uint64_t packed[kRegisterFloats];
        write_floats(dtype, address_of(packed), from, rows * columns);
        return pack_with(tiling, 0, address_of(packed), tile, rows, columns,
                         [](auto &own, auto &element) { element = own; });
    }
    for (int64_t row = 0; row < rows; row += run)
        write_floats(dtype, tile + row * tiling.row_stride(0), tiling.column_stride(0), from + row * columns,
                     run * columns);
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
            read_tile(registers + (i - 1) * size, tiling, i, tile[i], rows, columns);
        }
        float *result = nullptr;
        for (const tl_instruction *step = plan.code; step < plan.code + plan.length; step++) {
            result = registers + step->result * size;
            function_at(step->function)
                .on_registers(result, registers + step->arguments[0] * size,
                              registers + step->arguments[1] * size, registers + step->arguments[2] * size,
                              rows * columns);
        }
        write_tile(tiling, tile[0], result, rows, columns);
    });
}

} // namespace

int map(const tl_map_plan *plan, const tl_address *operands) {
    const Function &first = function_at(plan->code->function);
    if (is_plain_call(*plan, first)) {
        if (!has_short_rows(plan->loop) &&
            (run_direct(plan->loop, operands, first) || run_with_numbers(plan->loop, operands, first) ||
             run_clamp(plan->loop, operands, first)))
            return TL_OK;
        if (first.exact && plan->loop.dtypes[0] == TL_FLOAT16 && plan->loop.dtypes[1] == TL_FLOAT16) {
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

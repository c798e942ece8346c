// The elementwise functions that masks, counters and indices need, on uint8 (or bool), int32 and int64.
#include "kernels/elementwise/tiles.h"

namespace tl::TL_TARGET {
namespace {

template <class T, class Function>
void apply(const tl_loop &loop, const tl_address *operands, const Function &function) {
    using Result = decltype(function(T{}, T{}));
    const Tiling tiling = Tiling::of(loop, 4096);
    const int last = loop.operands - 1;
    tiling.walk_in_parallel(operands, 1, [&](const tl_address *tile, int64_t rows, int64_t columns) {
        const int64_t a_step = tiling.column_stride(1) / sizeof(T),
                      b_step = tiling.column_stride(last) / sizeof(T);
        for (int64_t row = 0; row < rows; row++) {
            Result *out = at<Result>(tile[0] + row * tiling.row_stride(0));
            const T *a = at<T>(tile[1] + row * tiling.row_stride(1));
            const T *b = at<T>(tile[last] + row * tiling.row_stride(last));
            if (a_step == 1 && b_step == 1)
                for (int64_t i = 0; i < columns; i++) out[i] = function(a[i], b[i]);
            else if (const T number = *b; a_step == 1 && b_step == 0)
                for (int64_t i = 0; i < columns; i++) out[i] = function(a[i], number);
            else if (const T first = *a; a_step == 0 && b_step == 1)
                for (int64_t i = 0; i < columns; i++) out[i] = function(first, b[i]);
            else
                for (int64_t i = 0; i < columns; i++) out[i] = function(a[i * a_step], b[i * b_step]);
        }
    });
}

template <class T> void choose(const tl_loop &loop, const tl_address *operands) {
    const Tiling tiling = Tiling::of(loop, 4096);
    tiling.walk_in_parallel(operands, 2, [&](const tl_address *tile, int64_t rows, int64_t columns) {
        const int64_t steps[] = {tiling.column_stride(1), tiling.column_stride(2), tiling.column_stride(3)};
        for (int64_t row = 0; row < rows; row++) {
            const auto start = [&](int operand) { return tile[operand] + row * tiling.row_stride(operand); };
            const tl_address out = start(0), flags = start(1), a = start(2), b = start(3);
            for (int64_t i = 0; i < columns; i++)
                at<T>(out)[i] =
                    *at<T>(*at<uint8_t>(flags + i * steps[0]) ? a + i * steps[1] : b + i * steps[2]);
        }
    });
}

// Results wrap around, so arithmetic is unsigned.
template <class T, class Unsigned> int divide(int function, const tl_loop &loop, const tl_address *operands) {
    const bool floors = function == TL_FLOOR_DIVIDE || function == TL_REMAINDER;
    const bool gives_rest = function == TL_FMOD || function == TL_REMAINDER;
    bool met_zero = false;
    apply<T>(loop, operands, [&](T a, T b) -> T {
        if (b == 0) return __atomic_store_n(&met_zero, true, __ATOMIC_RELAXED), 0;
        if (b < 1 && b == static_cast<T>(-1)) return gives_rest ? 0 : 0 - static_cast<Unsigned>(a);
        const T quotient = a / b, rest = a % b;
        const bool is_too_high = floors && rest != 0 && (rest < 1) != (b < 1);
        return gives_rest ? rest + (is_too_high ? b : 0) : quotient - is_too_high;
    });
    return met_zero ? TL_DIVISION_BY_ZERO : TL_OK;
}

template <class T, class Unsigned> int map_as(int function, const tl_loop &loop, const tl_address *operands) {
#define TL_CASE(name, Result, expression)                                                                    \
    case name:                                                                                               \
        return apply<T>(loop, operands, [](T a, [[maybe_unused]] T b) -> Result { return expression; }), TL_OK
    switch (function) {
        TL_CASE(TL_ADD, T, Unsigned(a) + Unsigned(b));
        TL_CASE(TL_SUB, T, Unsigned(a) - Unsigned(b));
        TL_CASE(TL_MUL, T, Unsigned(a) * Unsigned(b));
        TL_CASE(TL_NEG, T, 0 - Unsigned(a));
        TL_CASE(TL_ABS, T, a > 0 ? Unsigned(a) : 0 - Unsigned(a));
        TL_CASE(TL_MINIMUM, T, a < b ? a : b);
        TL_CASE(TL_MAXIMUM, T, a > b ? a : b);
        TL_CASE(TL_BITWISE_AND, T, a & b);
        TL_CASE(TL_BITWISE_OR, T, a | b);
        TL_CASE(TL_BITWISE_XOR, T, a ^ b);
        TL_CASE(TL_EQ, uint8_t, a == b);
        TL_CASE(TL_NE, uint8_t, a != b);
        TL_CASE(TL_LT, uint8_t, a < b);
        TL_CASE(TL_LE, uint8_t, a <= b);
        TL_CASE(TL_GT, uint8_t, a > b);
        TL_CASE(TL_GE, uint8_t, a >= b);
        TL_CASE(TL_LOGICAL_NOT, uint8_t, a == 0);
        TL_CASE(TL_LOGICAL_AND, uint8_t, (a != 0) & (b != 0));
        TL_CASE(TL_LOGICAL_OR, uint8_t, (a != 0) | (b != 0));
        TL_CASE(TL_LOGICAL_XOR, uint8_t, (a != 0) != (b != 0));
    case TL_WHERE: return choose<T>(loop, operands), TL_OK;
    default: return divide<T, Unsigned>(function, loop, operands);
    }
#undef TL_CASE
}

} // namespace

int map_integers(const tl_integer_map_plan *plan, const tl_address *operands) {
    switch (plan->loop.dtypes[plan->loop.operands - 1]) {
    case TL_INT64: return map_as<int64_t, uint64_t>(plan->function, plan->loop, operands);
    case TL_INT32: return map_as<int32_t, uint32_t>(plan->function, plan->loop, operands);
    default: return map_as<uint8_t, uint32_t>(plan->function, plan->loop, operands);
    }
}

} // namespace tl::TL_TARGET

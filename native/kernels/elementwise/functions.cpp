// Every elementwise function. To add one, add a row to the table at the end.
#include "kernels/elementwise/functions.h"

#include "kernels/elementwise/half_gelu.h"
#include "runtime/half_tables.h"

namespace tl::TL_TARGET {
namespace {

template <class Op> struct Loops {
    static void on_registers(float *out, const float *a, const float *b, const float *c, int64_t count) {
#pragma GCC unroll 2
        for (int64_t i = 0; i < count; i += kLanes)
            store(out + i, Op::apply(load(a + i), load(b + i), load(c + i)));
    }

    template <class T> static void direct(tl_address out, tl_address a, tl_address b, int64_t count) {
        for_each_vector(count, [=](int64_t i, int64_t lanes) TL_LAMBDA {
            const Floats x = load_some(at<T>(a) + i, lanes);
            const Floats y = Op::arity > 1 ? load_some(at<T>(b) + i, lanes) : x;
            store_some(at<T>(out) + i, Op::apply(x, y, y), lanes);
        });
    }

    template <class T> static void with_number(tl_address out, tl_address a, tl_address b, int64_t count) {
        for_each_vector(count, [=, y = splat(*at<float>(b))](int64_t i, int64_t lanes) TL_LAMBDA {
            store_some(at<T>(out) + i, Op::apply(load_some(at<T>(a) + i, lanes), y, y), lanes);
        });
    }
};

enum Speed { kCheap, kPolynomial, kScalar, kInProgramsOnly };

template <class Op, Speed speed> constexpr Function entry(const char *name, double (*exact)(double)) {
    constexpr int costs[] = {1, 6, 64, 1};
    Function function{
        name,    Op::arity, costs[speed], Loops<Op>::on_registers, Loops<Op>::on_registers, nullptr, nullptr,
        nullptr, nullptr,   exact};
    if constexpr (speed == kCheap) function.on_halves = Loops<Op>::template direct<Half>;
    if constexpr (speed <= kPolynomial) function.on_floats = Loops<Op>::template direct<float>;
    if constexpr (speed == kCheap && Op::arity == 2) {
        function.on_halves_and_number = Loops<Op>::template with_number<Half>;
        function.on_floats_and_number = Loops<Op>::template with_number<float>;
    }
    return function;
}

#define FUNCTION(name, count, speed, expression, exact)                                                      \
    [] {                                                                                                     \
        struct Op {                                                                                          \
            enum { arity = count };                                                                          \
            static TL_LAMBDA Floats apply([[maybe_unused]] Floats x, [[maybe_unused]] Floats y,              \
                                          [[maybe_unused]] Floats z) {                                       \
                return expression;                                                                           \
            }                                                                                                \
        };                                                                                                   \
        return entry<Op, speed>(name, exact);                                                                \
    }()
#define EXACT(expression) [](double x) -> double { return expression; }
// Rounding its float32 result gives the correctly rounded half.
#define SIMPLE(name, arity, expression) FUNCTION(name, arity, kCheap, expression, nullptr)
#define GENERAL(name, arity, expression) FUNCTION(name, arity, kInProgramsOnly, expression, nullptr)
// A float32 form, and the float64 definition from which the table of halves is built.
#define UNARY(name, vector, exact) FUNCTION(name, 1, kPolynomial, vector, EXACT(exact))
// A float64 definition alone.
#define SCALAR(name, exact) FUNCTION(name, 1, kScalar, each_lane(x, EXACT(exact)), EXACT(exact))
#define SCALAR_PAIR(name, function) FUNCTION(name, 2, kScalar, each_pair(x, y, function), nullptr)

constexpr Function with_half_gelu(Function function) {
#ifdef TL_PICKS_OF_32
    constexpr Function for_half = SIMPLE("", 1, gelu_for_half(x));
    function.before_half = for_half.on_registers, function.on_halves = for_half.on_halves;
#else
    function.before_half = gelus_for_half;
#endif
    return function;
}

// A half's sign can be changed without widening it.
template <uint16_t Keep, uint16_t Flip> constexpr Function with_sign_bits(Function function) {
    function.on_halves = [](tl_address out, tl_address in, tl_address, int64_t count) {
        int64_t i = 0;
        for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
            const UnsignedShorts bits = (load_bits<UnsignedShorts>(at<Half>(in) + i) & Keep) ^ Flip;
            __builtin_memcpy(at<Half>(out) + i, &bits, sizeof bits);
        }
        for (; i < count; i++) at<uint16_t>(out)[i] = (at<uint16_t>(in)[i] & Keep) ^ Flip;
    };
    return function;
}

TL_INLINE Floats flag(Ints mask) { return mask ? splat(1) : Floats{}; }
TL_INLINE Floats ceil(Floats x) { return -floor(-x); }
TL_INLINE Floats hard_sigmoid(Floats x) { return clamp(x + 3, Floats{}, splat(6)) / 6; }

TL_INLINE Floats mish(Floats x) {
    const Floats e = exp(at_most(splat(20), x)), n = e * (e + 2);
    return gated(x, n / (n + 2));
}

TL_INLINE Floats round_to_half(Floats x) {
    Half halves[kLanes];
    store(halves, x);
    return load(halves);
}

TL_INLINE Floats each_pair(Floats x, Floats y, double (*function)(double, double)) {
    for (int i = 0; i < kLanes; i++) x[i] = static_cast<float>(function(x[i], y[i]));
    return x;
}

double gate(double x, double factor) { return factor == 0 ? -0.0 : x * factor; }
double logistic(double x) { return 1 / (1 + __builtin_exp(-x)); }
double soft_plus(double x) { return (x > 0 ? x : 0) + __builtin_log1p(__builtin_exp(-__builtin_fabs(x))); }
double ramp(double x) { return (x < -3 ? 0 : x > 3 ? 6 : x + 3) / 6; }
double power(double x, double y) { return __builtin_pow(x, y); }
double angle(double y, double x) { return __builtin_atan2(y, x); }
double truncated_remainder(double x, double y) { return __builtin_fmod(x, y); }

double floored_remainder(double x, double y) {
    const double rest = __builtin_fmod(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

// clang-format off
constexpr Function functions[] = {
    GENERAL("identity", 1, x),
    GENERAL("round_to_half", 1, round_to_half(x)),
    with_sign_bits<0xFFFF, 0x8000>(SIMPLE("neg", 1, -x)),
    with_sign_bits<0x7FFF, 0>(SIMPLE("abs", 1, abs(x))),
    SIMPLE("square", 1, x * x),
    SIMPLE("relu", 1, at_least(Floats{}, x)),
    SIMPLE("sqrt", 1, sqrt(x)),
    SIMPLE("reciprocal", 1, 1 / x),
    GENERAL("sign", 1, flag(x > 0) - flag(x < 0)),
    GENERAL("floor", 1, floor(x)),
    GENERAL("ceil", 1, ceil(x)),
    GENERAL("trunc", 1, x < 0 ? ceil(x) : floor(x)),
    GENERAL("round", 1, round_even(x)),
    GENERAL("isnan", 1, flag(x != x)),
    GENERAL("isinf", 1, flag(abs(x) == kInfinity)),
    GENERAL("isfinite", 1, flag(abs(x) < kInfinity)),

    UNARY("rsqrt", 1 / sqrt(x), 1 / __builtin_sqrt(x)),
    UNARY("exp", exp(x), __builtin_exp(x)),
    UNARY("log", log(x), __builtin_log(x)),
    UNARY("erf", erf(x), __builtin_erf(x)),
    UNARY("tanh", tanh(x), __builtin_tanh(x)),
    UNARY("sin", shifted_sine<0>(x), __builtin_sin(x)),
    UNARY("cos", shifted_sine<1>(x), __builtin_cos(x)),
    UNARY("sigmoid", sigmoid(x), logistic(x)),
    UNARY("silu", silu(x), gate(x, logistic(x))),
    with_half_gelu(UNARY("gelu", gelu(x), gate(x, __builtin_erfc(x * -0.70710678118654752) / 2))),
    UNARY("gelu_tanh", gelu_tanh(x), gate(x, logistic(1.5957691216057307 * (x + 0.044715 * x * x * x)))),
    UNARY("softplus", softplus(x), soft_plus(x)),
    UNARY("logsigmoid", -softplus(-x), -soft_plus(-x)),
    UNARY("mish", mish(x), gate(x, __builtin_tanh(soft_plus(x)))),
    UNARY("hardsigmoid", hard_sigmoid(x), ramp(x)),
    UNARY("hardswish", gated(x, hard_sigmoid(x)), gate(x, 6 * ramp(x)) / 6),

    SCALAR("exp2", __builtin_exp2(x)),
    SCALAR("expm1", __builtin_expm1(x)),
    SCALAR("log2", __builtin_log2(x)),
    SCALAR("log10", __builtin_log10(x)),
    SCALAR("log1p", __builtin_log1p(x)),
    SCALAR("erfc", __builtin_erfc(x)),
    SCALAR("tan", __builtin_tan(x)),
    SCALAR("asin", __builtin_asin(x)),
    SCALAR("acos", __builtin_acos(x)),
    SCALAR("atan", __builtin_atan(x)),
    SCALAR("sinh", __builtin_sinh(x)),
    SCALAR("cosh", __builtin_cosh(x)),
    SCALAR("asinh", __builtin_asinh(x)),
    SCALAR("acosh", __builtin_acosh(x)),
    SCALAR("atanh", __builtin_atanh(x)),

    SIMPLE("add", 2, x + y),
    SIMPLE("sub", 2, x - y),
    SIMPLE("mul", 2, x * y),
    SIMPLE("div", 2, x / y),
    SIMPLE("maximum", 2, maximum(x, y)),
    SIMPLE("minimum", 2, minimum(x, y)),
    SIMPLE("leaky_relu", 2, x < 0 ? x * y : x),
    GENERAL("eq", 2, flag(x == y)),
    GENERAL("ne", 2, flag(x != y)),
    GENERAL("lt", 2, flag(x < y)),
    GENERAL("le", 2, flag(x <= y)),
    GENERAL("gt", 2, flag(x > y)),
    GENERAL("ge", 2, flag(x >= y)),
    SCALAR_PAIR("pow", power),
    SCALAR_PAIR("atan2", angle),
    SCALAR_PAIR("fmod", truncated_remainder),
    SCALAR_PAIR("remainder", floored_remainder),

    GENERAL("where", 3, x != 0 ? y : z),
    GENERAL("clamp", 3, minimum(z, maximum(y, x))),
};
// clang-format on

constexpr int kFunctionCount = sizeof functions / sizeof *functions;
static_assert(kFunctionCount <= kMaxFunctions);

} // namespace

const Function &function_at(int code) { return functions[code]; }

const char *function_name(int code) {
    return code >= 0 && code < kFunctionCount ? functions[code].name : nullptr;
}

int function_arity(int code) { return functions[code].arity; }

} // namespace tl::TL_TARGET

#include "runtime/casts.h"

#include <cstring>
#include <type_traits>

#include "runtime/scalars.h"

namespace tl {
namespace {

// A foreign buffer may hold any byte where a C++ bool may not.
struct Flag {
    uint8_t byte;
};

template <class T> auto value_of(T value) { return value; }
float value_of(Half value) { return widen(value); }
float value_of(BrainFloat value) { return widen(value); }
uint8_t value_of(Flag value) { return value.byte != 0; }

// Defined for every input, unlike the C++ cast: saturates to 64 bits, then wraps. NaN gives 0.
template <class To> To truncate(double value) {
    if (value != value) return 0;
    if (std::is_same_v<To, uint64_t> && value >= 0x1p63)
        return static_cast<To>(value >= 0x1p64 ? UINT64_MAX : static_cast<uint64_t>(value));
    if (value >= 0x1p63) return static_cast<To>(INT64_MAX);
    return static_cast<To>(value <= -0x1p63 ? INT64_MIN : static_cast<int64_t>(value));
}

template <class To, class From> To convert(From value) {
    if constexpr (std::is_same_v<To, Flag>) return {value != 0};
    else if constexpr (std::is_same_v<To, Half>) return to_half(static_cast<double>(value));
    else if constexpr (std::is_same_v<To, BrainFloat>) return to_brain_float(static_cast<double>(value));
    else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) return truncate<To>(value);
    else return static_cast<To>(value);
}

template <class Visitor> void with_type(int dtype, Visitor visit) {
    switch (dtype) {
    case TL_BOOL: return visit(Flag{});
    case TL_UINT8: return visit(uint8_t{});
    case TL_INT8: return visit(int8_t{});
    case TL_INT16: return visit(int16_t{});
    case TL_INT32: return visit(int32_t{});
    case TL_INT64: return visit(int64_t{});
    case TL_UINT16: return visit(uint16_t{});
    case TL_UINT32: return visit(uint32_t{});
    case TL_UINT64: return visit(uint64_t{});
    case TL_FLOAT16: return visit(Half{});
    case TL_BFLOAT16: return visit(BrainFloat{});
    case TL_FLOAT32: return visit(float{});
    default: return visit(double{});
    }
}

} // namespace

void cast_elements(int to, tl_address out, int64_t out_stride, int from, tl_address in, int64_t in_stride,
                   int64_t count) {
    with_type(to, [=](auto to_tag) {
        with_type(from, [=](auto from_tag) {
            using To = decltype(to_tag);
            using From = decltype(from_tag);
            for (int64_t i = 0; i < count; i++) {
                const From value = *at<const From>(in + i * in_stride);
                if constexpr (std::is_same_v<To, From>) *at<To>(out + i * out_stride) = value;
                else *at<To>(out + i * out_stride) = convert<To>(value_of(value));
            }
        });
    });
}

} // namespace tl

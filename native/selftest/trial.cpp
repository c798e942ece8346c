#include "selftest/trial.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cfloat>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <new>

namespace tl::selftest {
namespace {

bool is_float(int dtype) { return dtype >= TL_FLOAT16; }

bool agree(int dtype, Tolerance tolerance, double expected, double actual) {
    if (std::isnan(expected) || std::isnan(actual)) return std::isnan(expected) && std::isnan(actual);
    if (tolerance.absolute == 0 && tolerance.relative == 0)
        return expected == actual && std::signbit(expected) == std::signbit(actual);
    if (std::isinf(expected)) return expected == actual;
    const double last_place = dtype == TL_FLOAT16 ? std::fmax(0x1p-10 * std::fabs(expected), 0x1p-24) : 0;
    return std::fabs(expected - actual) <=
           tolerance.absolute + tolerance.relative * std::fabs(expected) + last_place;
}

} // namespace

double read_value(int dtype, tl_address buffer, int64_t index) {
    switch (dtype) {
    case TL_FLOAT16: return widen(at<Half>(buffer)[index]);
    case TL_BFLOAT16: return widen(at<BrainFloat>(buffer)[index]);
    case TL_FLOAT32: return at<float>(buffer)[index];
    case TL_FLOAT64: return at<double>(buffer)[index];
    case TL_INT32: return at<int32_t>(buffer)[index];
    case TL_INT8: return at<int8_t>(buffer)[index];
    default: return at<uint8_t>(buffer)[index * size_of(dtype)];
    }
}

void write_value(int dtype, tl_address buffer, int64_t index, double value) {
    if (dtype == TL_FLOAT16) at<Half>(buffer)[index] = to_half(value);
    else if (dtype == TL_BFLOAT16) at<BrainFloat>(buffer)[index] = to_brain_float(value);
    else if (dtype == TL_FLOAT32) at<float>(buffer)[index] = static_cast<float>(value);
    else at<double>(buffer)[index] = value;
}

std::string difference(const std::vector<Result> &expected, const std::vector<Result> &actual, bool exactly) {
    for (size_t n = 0; n < expected.size(); n++) {
        if (expected[n].bytes == actual[n].bytes) continue;
        const int dtype = expected[n].dtype;
        const size_t size = size_of(dtype);
        const unsigned char *wanted = expected[n].bytes.data(), *found = actual[n].bytes.data();
        for (size_t i = 0; i < expected[n].bytes.size() / size; i++) {
            if (std::memcmp(wanted + i * size, found + i * size, size) == 0) continue;
            const double a = read_value(dtype, address_of(wanted), i),
                         b = read_value(dtype, address_of(found), i);
            if (is_float(dtype) && agree(dtype, exactly ? Tolerance{} : expected[n].tolerance, a, b))
                continue;
            char text[128];
            std::snprintf(text, sizeof text, "output %zu (dtype %d), element %zu: %.9g, not %.9g", n, dtype,
                          i, b, a);
            return text;
        }
    }
    return {};
}

int function_code(const std::string &name) {
    int code = 0;
    while (name != tl_function_name(code)) code++;
    return code;
}

Trial::~Trial() {
    for (const Region &mapping : mappings_) munmap(at<void>(mapping.start), mapping.bytes);
}

// SplitMix64, which gives the same cases with every standard library.
uint64_t Trial::random_bits() {
    uint64_t bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
}

int64_t Trial::between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_bits() % (high - low + 1));
}

double Trial::draw(Values values, int64_t count) {
    if (values == Values::kWhole) return between(-2, 2);
    const double real = between(-(1 << 23), 1 << 23) * 0x1p-22;
    if (values == Values::kNonFinite && one_in(count + 1)) return pick({kNaN, -kNaN, kInfinity, -kInfinity});
    if (values != Values::kSpecial) return real;
    if (one_in(2)) return std::ldexp(real, one_in(4) ? between(-150, 126) : between(-6, 9));
    return std::copysign(pick<double>({0, 0.5, 1, 1.5, 2.5, 255, 256, 0x1p-24, 0x1p-25, 0x1p-149, 1 + 0x1p-11,
                                       1 + 0x1p-8, 65504, 65520, 0x1p31, FLT_MAX, kInfinity, kNaN}),
                         real);
}

tl_address Trial::buffer(int64_t bytes) {
    const int64_t page = sysconf(_SC_PAGESIZE), usable = round_up(bytes, page);
    void *memory = mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    mappings_.push_back({address_of(memory), usable + 2 * page});
    const tl_address first = address_of(memory) + page;
    if (usable && mprotect(at<void>(first), usable, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
    return guard_ == Guard::kBefore ? first : first + usable - bytes;
}

tl_address Trial::input(int dtype, int64_t count, Values values) {
    const tl_address data = buffer(count * size_of(dtype));
    if (is_float(dtype) && values != Values::kBits)
        for (int64_t i = 0; i < count; i++) write_value(dtype, data, i, draw(values, count));
    else
        for (int64_t i = 0; i < count * size_of(dtype); i++)
            at<uint8_t>(data)[i] = one_in(4) ? pick({0, 0, 127, 128, 255}) : random_bits();
    return data;
}

tl_address Trial::output(int dtype, int64_t count, Tolerance tolerance) {
    const Region region{buffer(count * size_of(dtype)), count * size_of(dtype)};
    std::memset(at<void>(region.start), 0x5A, region.bytes);
    outputs_.push_back({region, dtype, tolerance});
    return region.start;
}

void Trial::expect(bool condition, const char *claim) {
    if (!condition && problem.empty()) problem = std::string("it is not true that ") + claim;
}

std::vector<Result> Trial::results() const {
    std::vector<Result> all;
    for (const Output &output : outputs_) {
        const auto *bytes = at<unsigned char>(output.region.start);
        all.push_back({output.dtype, output.tolerance, {bytes, bytes + output.region.bytes}});
    }
    return all;
}

} // namespace tl::selftest

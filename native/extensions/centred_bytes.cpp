// The 8-bit micro-kernel of x86 without VNNI, where the instruction that multiplies bytes saturates.
// Its unsigned operand holds the weights, and its signed one the activations less their zero point. Whatever
// the weights, two such activations cannot saturate it if their sum is within ±128, as nearly all are.
// The few that could are left out, and added afterwards as 16-bit numbers; so are all, if they are many.
#include "kernels/gemm/integer_tile.h"

namespace tl::TL_TARGET {
namespace {

typedef uint8_t Bytes __attribute__((vector_size(sizeof(Ints))));
typedef int8_t SignedBytes __attribute__((vector_size(sizeof(Ints))));

constexpr int kBytes = sizeof(Bytes);
constexpr int32_t kByteOnes = 0x01010101;
// Past one outlier in this many activations, the 16-bit kernel is the faster.
constexpr int64_t kTermsPerOutlier = 48;

struct ByteDot {
    using Activation = int8_t;
    static constexpr int kSteps = 1;

    TL_INLINE Ints weights(const int8_t *b, int, int vector) { return load_bits<Ints>(b + vector * kBytes); }
    TL_INLINE Ints add(Ints sums, Ints x, Ints w) { return add_in_place(sums, add_pairs(dot_bytes(w, x))); }
};

// Takes the even weights and then the odd ones, so four activations are stored in the order 0, 2, 1, 3.
struct ShortDot {
    using Activation = int16_t;
    static constexpr int kSteps = 2;

    TL_INLINE Ints weights(const int8_t *b, int step, int vector) {
        const auto both = load_bits<UnsignedShorts>(b + vector * kBytes);
        return step ? bit_cast<Ints>(both >> 8) : low_bytes(b + vector * kBytes);
    }

    TL_INLINE Ints add(Ints sums, Ints x, Ints w) { return add_in_place(sums, dot_shorts(x, w)); }
};

// Four activations that were left out.
struct Outlier {
    int16_t values[4];
    int64_t row, k;
};

// They follow the strip's bytes.
Outlier *outliers_of(const IntegerStrip &strip) {
    return at<Outlier>(strip.storage + strip.rows * strip.stride);
}

// Calls body(k, activations as uint8) for each vector of a row, whose last is padded with the zero point.
// Returns the row's sum, less that point.
template <class Body>
TL_INLINE uint32_t read_row(const ByteRows &a, int row, int64_t count, const Body &body) {
    const uint8_t *from = a.data + row * count;
    const Bytes flip = Bytes{} + a.flip;
    Ints totals{};
    const auto visit = [&](int64_t k, Bytes x) TL_LAMBDA {
        totals = add_in_place(totals, add_pairs(dot_bytes(bit_cast<Ints>(x), Ints{} + kByteOnes)));
        body(k, x);
    };
    int64_t k = 0;
    for (; k + kBytes <= count; k += kBytes) visit(k, load_bits<Bytes>(from + k) ^ flip);
    if (k < count) {
        uint8_t padded[kBytes];
        __builtin_memset(padded, a.zero ^ a.flip, kBytes);
        __builtin_memcpy(padded, from + k, count - k);
        visit(k, load_bits<Bytes>(padded) ^ flip);
    }
    uint32_t total = -static_cast<uint32_t>(round_up(count, kBytes)) * a.zero;
    for (int i = 0; i < kLanes; i++) total += totals[i];
    return total;
}

// Stores a row as bytes, with zeros for its outliers, of which each vector gets a mask.
uint32_t read_bytes(IntegerStrip &strip, const ByteRows &a, int row, uint16_t *masks) {
    const Bytes zero = Bytes{} + a.zero;
    const tl_address to = strip.storage + row * strip.stride;
    int64_t outliers = 0;
    const uint32_t sum = read_row(a, row, strip.k, [&](int64_t k, Bytes x) TL_LAMBDA {
        const SignedBytes centred = bit_cast<SignedBytes>(x - zero), wrapped = (x < zero) ^ (centred < 0);
        const Shorts pairs = bit_cast<Shorts>(dot_bytes(Ints{} + kByteOnes, bit_cast<Ints>(centred)));
        const Ints unsafe = (bit_cast<Ints>(wrapped) | bit_cast<Ints>((pairs > 128) | (pairs < -128))) != 0;
        store(at<int32_t>(to + k), bit_cast<Ints>(centred) & ~unsafe);
        outliers += __builtin_popcount(*masks++ = static_cast<uint16_t>(lane_bits(unsafe)));
    });
    strip.outliers += outliers;
    return sum;
}

Outlier *list_outliers(Outlier *to, const ByteRows &a, int row, int64_t count, const uint16_t *masks) {
    for (int64_t start = 0; start < count; start += kBytes)
        for (unsigned lanes = *masks++; lanes; lanes &= lanes - 1, to++) {
            *to = {{}, row, start + 4 * __builtin_ctz(lanes)};
            for (int i = 0; i < smaller(4, count - to->k); i++)
                to->values[i / 2 + i % 2 * 2] = (a.data[row * count + to->k + i] ^ a.flip) - a.zero;
        }
    return to;
}

uint32_t read_shorts(const IntegerStrip &strip, const ByteRows &a, int row) {
    typedef int16_t Widened __attribute__((vector_size(2 * kBytes)));
    int16_t *to = at<int16_t>(strip.storage) + row * strip.stride;
    return read_row(a, row, strip.k, [=, zero = int16_t{a.zero}](int64_t k, Bytes x) TL_LAMBDA {
        const Words groups = bit_cast<Words>(x);
        const Words swapped = (groups & 0xFF0000FF) | (groups >> 8 & 0xFF00) | (groups << 8 & 0xFF0000);
        const Widened centred = __builtin_convertvector(bit_cast<Bytes>(swapped), Widened) - zero;
        __builtin_memcpy(to + k, &centred, sizeof centred);
    });
}

void read_strip(IntegerStrip &strip, const ByteRows &a, uint32_t *row_sums) {
    const int64_t vectors = divide_up(strip.k, kBytes);
    Scratch<uint16_t> masks(strip.rows * vectors);
    uint32_t unwanted[kTileRows], *sums = row_sums ? row_sums : unwanted;
    for (int r = 0; r < strip.rows && !strip.is_wide; r++) {
        sums[r] = read_bytes(strip, a, r, masks + r * vectors);
        strip.is_wide = strip.outliers * kTermsPerOutlier > smaller(r + 2, strip.rows) * strip.k;
    }
    Outlier *next = outliers_of(strip);
    for (int r = 0; r < strip.rows; r++)
        if (strip.is_wide) sums[r] = read_shorts(strip, a, r);
        else next = list_outliers(next, a, r, strip.k, masks + r * vectors);
}

void multiply(const IntegerStrip &strip, const int8_t *b, int32_t *c, tl_address ahead, int64_t ahead_step) {
    if (strip.is_wide) return multiply_panel<ShortDot>(strip, b, c, ahead, ahead_step);
    multiply_panel<ByteDot>(strip, b, c, ahead, ahead_step);
    for (const Outlier *each = outliers_of(strip), *end = each + strip.outliers; each < end; each++) {
        const Ints even = load_dot_activations(each->values), odd = load_dot_activations(each->values + 2);
        const int8_t *weights = b + each->k * kPanel;
        int32_t *row = c + each->row * kPanel;
#pragma GCC unroll 4
        for (int v = 0; v < kTileVectors; v++) {
            const Ints terms = dot_shorts(even, ShortDot::weights(weights, 0, v)) +
                               dot_shorts(odd, ShortDot::weights(weights, 1, v));
            store(row + v * kLanes, add_in_place(load_bits<Ints>(row + v * kLanes), terms));
        }
    }
}

} // namespace

extern const IntegerKernel integer_kernel = {TL_UINT8, pack_panel<4, uint8_t>, read_strip, multiply};

} // namespace tl::TL_TARGET

// Random numbers. Seeds promise their values, so the way in which each distribution spends the words of its
// stream must never change. tests/eager/test_random_streams.py holds the reference.
#include "kernels/elementwise/blocks.h"

namespace tl::TL_TARGET {
namespace {

__extension__ typedef unsigned __int128 Wide;

// O'Neill's PCG XSL RR 128/64.
struct Stream {
    Wide state, increment;
    bool has_spare;
    uint32_t spare;

    explicit Stream(const tl_stream &saved)
        : state(Wide{saved.state[1]} << 64 | saved.state[0]),
          increment(Wide{saved.increment[1]} << 64 | saved.increment[0]), has_spare(saved.has_spare),
          spare(static_cast<uint32_t>(saved.spare)) {}

    void save(tl_stream &saved) const {
        saved.state[0] = static_cast<uint64_t>(state), saved.state[1] = static_cast<uint64_t>(state >> 64);
        saved.has_spare = has_spare, saved.spare = spare;
    }

    static Wide after(Wide before, Wide increment) {
        return before * (Wide{0x2360ED051FC65DA4} << 64 | 0x4385DF649FCCF645) + increment;
    }

    static uint64_t word_of(Wide state) {
        const uint64_t high = static_cast<uint64_t>(state >> 64), mixed = high ^ static_cast<uint64_t>(state);
        const unsigned turn = high >> 58;
        return mixed >> turn | mixed << (-turn & 63);
    }

    uint64_t word() { return word_of(state = after(state, increment)); }

    // The lower half of a word, whose upper half is then the next.
    uint32_t split_word() {
        const uint64_t both = word();
        spare = static_cast<uint32_t>(both >> 32), has_spare = true;
        return static_cast<uint32_t>(both);
    }

    uint32_t take_spare() { return has_spare = false, spare; }
    uint32_t half_word() { return has_spare ? take_spare() : split_word(); }
    float unit_float() { return static_cast<float>(half_word() >> 8) * 0x1p-24f; }
    int64_t fraction_of_double() { return static_cast<int64_t>(word() >> 11); }

    void half_words(uint32_t *to, int64_t count) {
        int64_t i = 0;
        if (has_spare && count > 0) to[i++] = take_spare();
        for (; i + 2 <= count; i += 2) to[i] = split_word(), to[i + 1] = take_spare();
        if (i < count) to[i] = split_word();
    }
};

// ---- Uniform: a + k * step for a random k, where a value that rounds up to b becomes a.

template <int Bits, class Round>
void draw_uniform(const tl_draw_plan &plan, tl_address out, Stream &shared, const Round &round) {
    using T = decltype(round(0.0));
    constexpr int64_t steps = int64_t{1} << Bits;
    const double a = plan.a, b = plan.b, step = (b - a) / steps;
    const T lowest = round(a);
    const auto value = [=](uint32_t k) TL_LAMBDA {
        const T rounded = round(static_cast<int32_t>(k) * step + a);
        return widen(rounded) < b ? rounded : lowest;
    };
    // A 16-bit dtype has so few steps that each is worth rounding only once.
    T table[sizeof(T) == 2 ? steps : 1];
    const bool has_table = sizeof(T) == 2 && plan.count > steps;
    for (int64_t k = 0; has_table && k < steps; k++) table[k] = value(k);
    Stream stream = shared;
    for (int64_t first = 0; first < plan.count; first += kBlock) {
        const int64_t count = smaller(kBlock, plan.count - first);
        T *const to = at<T>(out) + first;
        uint32_t bits[kBlock];
        stream.half_words(bits, count);
        if (has_table)
            for (int64_t i = 0; i < count; i++) to[i] = table[bits[i] >> (32 - Bits)];
        else
            for (int64_t i = 0; i < count; i++) to[i] = value(bits[i] >> (32 - Bits));
    }
    shared = stream;
}

void draw_uniform(const tl_draw_plan &plan, tl_address out, Stream &stream) {
    switch (plan.dtype) {
    case TL_FLOAT16: return draw_uniform<11>(plan, out, stream, [](double x) { return to_half(x); });
    case TL_BFLOAT16: return draw_uniform<8>(plan, out, stream, [](double x) { return to_brain_float(x); });
    case TL_FLOAT32: return draw_uniform<24>(plan, out, stream, [](double x) { return float(x); });
    }
    const double a = plan.a, b = plan.b, step = (b - a) / 0x1p53;
    for (int64_t i = 0; i < plan.count; i++) {
        const double value = static_cast<double>(stream.fraction_of_double()) * step + a;
        at<double>(out)[i] = value < b ? value : a;
    }
}

// ---- Normal: Marsaglia and Tsang's ziggurat, which covers the density with 256 layers of equal area.
// A half word holds a layer (8 bits), a sign, and a position across the layer (23 bits).

constexpr double kTailStart = 3.6541528853610088; // the edge from which the layers just reach the peak

double density(double x) { return __builtin_exp(-0.5 * x * x); }

struct Ziggurat {
    float units[512];    // of a position, for each sign and layer
    uint32_t cores[256]; // positions below this lie under the layer above, and so under the curve
    float floors[256];   // the density at each layer's edge

    // Layer 1 is the top one, and layer 0 is the base with the tail.
    Ziggurat() {
        const double area =
            kTailStart * density(kTailStart) +
            __builtin_sqrt(__builtin_acos(0)) * __builtin_erfc(kTailStart / __builtin_sqrt(2));
        const auto set = [this](int layer, double edge, double inner_edge, double floor) {
            units[layer] = static_cast<float>(edge * 0x1p-23), units[layer + 256] = -units[layer];
            cores[layer] = static_cast<uint32_t>(inner_edge / edge * 0x1p23 + 0.5);
            floors[layer] = static_cast<float>(floor);
        };
        set(0, area / density(kTailStart), kTailStart, 1);
        double edge = kTailStart;
        for (int layer = 255; layer > 0; layer--) {
            const double next =
                layer > 1 ? __builtin_sqrt(-2 * __builtin_log(area / edge + density(edge))) : 0;
            set(layer, edge, next, density(edge));
            edge = next;
        }
    }

    float point(uint32_t bits) const { return static_cast<int32_t>(bits >> 9) * units[bits & 511]; }
    bool is_in_core(uint32_t bits) const { return bits >> 9 < cores[bits & 255]; }

    // The number that `bits` begin, which may take more of the stream.
    __attribute__((noinline)) float finish(uint32_t bits, Stream &stream) const {
        for (;; bits = stream.half_word()) {
            const float x = point(bits);
            const int layer = bits & 255;
            if (is_in_core(bits)) return x;
            if (layer == 0) return (bits >> 17 & 1 ? -1 : 1) * from_tail(stream);
            const float height = floors[layer] + stream.unit_float() * (floors[layer - 1] - floors[layer]);
            if (height < density(x)) return x;
        }
    }

    static float from_tail(Stream &stream) {
        const auto exponential = [&] { return -__builtin_log1pf(-stream.unit_float()); };
        for (;;) {
            const float excess = exponential() * static_cast<float>(1 / kTailStart);
            if (2 * exponential() > excess * excess) return static_cast<float>(kTailStart) + excess;
        }
    }

    // Takes whole words while both halves land in a core, with the stream in registers. Returns the count.
    __attribute__((noinline)) int64_t fill_from_cores(float *to, int64_t count, Stream &stream) const {
        const Wide increment = stream.increment;
        Wide state = stream.state;
        uint32_t spare = stream.spare;
        int64_t i = 0;
        for (; i + 2 <= count; i += 2) {
            const Wide next = Stream::after(state, increment);
            const uint64_t both = Stream::word_of(next);
            const uint32_t first = static_cast<uint32_t>(both), second = static_cast<uint32_t>(both >> 32);
            if (__builtin_expect(!is_in_core(first) || !is_in_core(second), 0)) break;
            to[i] = point(first), to[i + 1] = point(second);
            state = next, spare = second;
        }
        stream.state = state, stream.spare = spare;
        return i;
    }
};

void draw_normal(const tl_draw_plan &plan, tl_address out, Stream &stream) {
    static const Ziggurat ziggurat;
    const double mean = plan.a, deviation = plan.b;
    write_blocks<float>(plan.dtype, out, TL_FLOAT32, 0, plan.count, [&](float *to, int64_t, int64_t count) {
        for (int64_t i = 0; i < count; i++) {
            if (!stream.has_spare) i += ziggurat.fill_from_cores(to + i, count - i, stream);
            if (i < count) to[i] = ziggurat.finish(stream.half_word(), stream);
        }
        for (int64_t i = 0; i < count; i++) to[i] = float(float(to[i] * deviation) + mean);
    });
}

// ---- Integers: Lemire's multiplication, which rejects the few products that would bias it.

template <class Word, class Product>
void draw_integers(const tl_draw_plan &plan, tl_address out, Stream &shared) {
    const Product choices = Product{plan.span} + 1;
    const Word biased = static_cast<Word>((Product{1} << 8 * sizeof(Word)) % choices);
    const uint64_t low = plan.low;
    write_blocks<uint64_t>(
        plan.dtype, out, plan.source_dtype, 0, plan.count, [&](uint64_t *to, int64_t, int64_t count) {
            Stream stream = shared;
            for (int64_t i = 0; i < count;) {
                const Product product =
                    choices == 1 ? 0 : choices * (sizeof(Word) == 4 ? stream.half_word() : stream.word());
                to[i] = low + static_cast<uint64_t>(product >> 8 * sizeof(Word));
                i += static_cast<Word>(product) >= biased;
            }
            shared = stream;
        });
}

// Fisher and Yates's shuffle. A rejected partner swaps an element with itself, which spares a branch.
void draw_permutation(int64_t count, int64_t *out, Stream &shared) {
    for (int64_t i = 0; i < count; i++) out[i] = i;
    Stream stream = shared;
    for (int64_t last = count - 1; last > 0;) {
        const int64_t mask = static_cast<int64_t>(UINT64_MAX >> __builtin_clzll(last));
        while (last > mask / 2) {
            const int64_t drawn = (mask > UINT32_MAX ? stream.word() : stream.half_word()) & mask;
            const int64_t partner = smaller(drawn, last), moved = out[partner];
            out[partner] = out[last], out[last] = moved;
            last -= drawn <= last;
        }
    }
    shared = stream;
}

int draw_bernoulli(const tl_draw_plan &plan, tl_address out, tl_address given, Stream &shared) {
    double chances[kBlock];
    const auto read = [&](int64_t first, int64_t count) {
        if (given)
            cast_run(TL_FLOAT64, address_of(chances), plan.source_dtype,
                     given + first * size_of(plan.source_dtype), count);
    };
    for (int64_t i = 0; i < smaller(kBlock, plan.count); i++) chances[i] = plan.a;
    for (int64_t first = 0; given && first < plan.count; first += kBlock) {
        const int64_t count = smaller(kBlock, plan.count - first);
        read(first, count);
        int64_t valid = 0;
        for (int64_t i = 0; i < count; i++) valid += (chances[i] >= 0) & (chances[i] <= 1);
        if (valid < count) return TL_INDEX_OUT_OF_RANGE;
    }
    write_blocks<uint8_t>(plan.dtype, out, TL_BOOL, 0, plan.count,
                          [&](uint8_t *to, int64_t first, int64_t count) {
                              read(first, count);
                              Stream stream = shared;
                              for (int64_t i = 0; i < count; i++)
                                  to[i] = stream.fraction_of_double() * 0x1p-53 < chances[i];
                              shared = stream;
                          });
    return TL_OK;
}

} // namespace

int draw(const tl_draw_plan *plan, const tl_address *operands) {
    const tl_address out = operands[0];
    Stream stream(*at<tl_stream>(operands[1]));
    int status = TL_OK;
    switch (plan->distribution) {
    case TL_UNIFORM: draw_uniform(*plan, out, stream); break;
    case TL_NORMAL: draw_normal(*plan, out, stream); break;
    case TL_PERMUTATION: draw_permutation(plan->count, at<int64_t>(out), stream); break;
    case TL_BERNOULLI: status = draw_bernoulli(*plan, out, operands[2], stream); break;
    default:
        if (plan->span <= UINT32_MAX) draw_integers<uint32_t, uint64_t>(*plan, out, stream);
        else draw_integers<uint64_t, Wide>(*plan, out, stream);
    }
    stream.save(*at<tl_stream>(operands[1]));
    return status;
}

} // namespace tl::TL_TARGET

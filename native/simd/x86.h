// What the x86 targets have in common. Running sums are updated in assembly: given intrinsics, GCC
// reorders the additions or moves the sums between registers, and ends up spilling them.
#pragma once

namespace tl::TL_TARGET {

TL_INLINE __m128i load_128(const void *p) { return _mm_loadu_si128(static_cast<const __m128i *>(p)); }
TL_INLINE void store_128(void *p, __m128i x) { _mm_storeu_si128(static_cast<__m128i *>(p), x); }

// Inserting words is over twice as fast as vpgatherdd, on a Zen 3 and on a Skylake server alike.
TL_INLINE void look_up_eight(Half *to, const Half *table, const Half *from) {
    uint32_t pairs[4];
    for (int i = 0; i < 4; i++) __builtin_memcpy(pairs + i, from + 2 * i, 4);
    __m128i found = _mm_loadu_si32(table + (pairs[0] & 0xFFFF));
    found = _mm_insert_epi16(found, table[pairs[0] >> 16].bits, 1);
    found = _mm_insert_epi16(found, table[pairs[1] & 0xFFFF].bits, 2);
    found = _mm_insert_epi16(found, table[pairs[1] >> 16].bits, 3);
    found = _mm_insert_epi16(found, table[pairs[2] & 0xFFFF].bits, 4);
    found = _mm_insert_epi16(found, table[pairs[2] >> 16].bits, 5);
    found = _mm_insert_epi16(found, table[pairs[3] & 0xFFFF].bits, 6);
    store_128(to, _mm_insert_epi16(found, table[pairs[3] >> 16].bits, 7));
}

TL_INLINE void stream_line(void *to, const void *from) {
    for (int i = 0; i < 4; i++)
        _mm_stream_si128(static_cast<__m128i *>(to) + i, load_128(static_cast<const __m128i *>(from) + i));
}

TL_INLINE void finish_streaming() { _mm_sfence(); }

// An emulated AVX-512 vector spans two registers, and each gets the instruction.
#ifdef TL_EMULATED
template <class Vector> struct Registers {
    __m256 each[sizeof(Vector) / sizeof(__m256)];
};
#else
template <class Vector> struct Registers {
    Vector each[1];
};
#endif

template <class Vector> TL_INLINE Vector in_register(Vector x) {
    auto registers = bit_cast<Registers<Vector>>(x);
    for (auto &each : registers.each) asm("" : "+v"(each));
    return bit_cast<Vector>(registers);
}

template <class Vector> struct Factor {
    Vector lanes;
};

template <class Vector> TL_INLINE Vector fma(Factor<Vector> factor, Vector weights, Vector sums) {
    auto a = bit_cast<Registers<Vector>>(factor), b = bit_cast<Registers<Vector>>(weights),
         c = bit_cast<Registers<Vector>>(sums);
    for (size_t i = 0; i < sizeof c / sizeof *c.each; i++)
        asm("vfmadd231ps %2, %1, %0" : "+v"(c.each[i]) : "v"(a.each[i]), "v"(b.each[i]));
    return bit_cast<Vector>(c);
}

// Adds 32-bit lanes, wrapping on overflow.
template <class Vector> TL_INLINE Vector add_in_place(Vector sums, Vector terms) {
    auto a = bit_cast<Registers<Vector>>(terms), c = bit_cast<Registers<Vector>>(sums);
    for (size_t i = 0; i < sizeof c / sizeof *c.each; i++)
        asm("vpaddd %1, %0, %0" : "+v"(c.each[i]) : "v"(a.each[i]));
    return bit_cast<Vector>(c);
}

#define TL_SHORT_PRODUCTS

template <class Vector> TL_INLINE Vector add_short_products(Vector sums, Vector left, Vector right) {
#if defined(TL_VNNI) && !defined(TL_EMULATED)
    if constexpr (sizeof(Vector) == 64) asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(left), "v"(right));
    else asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(left), "x"(right));
    return sums;
#else
    auto a = bit_cast<Registers<Vector>>(left), b = bit_cast<Registers<Vector>>(right),
         c = bit_cast<Registers<Vector>>(sums);
    Registers<Vector> pairs;
    for (size_t i = 0; i < sizeof c / sizeof *c.each; i++)
        asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+v"(c.each[i]), "=&v"(pairs.each[i])
            : "v"(a.each[i]), "v"(b.each[i]));
    return bit_cast<Vector>(c);
#endif
}

} // namespace tl::TL_TARGET

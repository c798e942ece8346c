// Blocks of 8-bit levels, and the rounding that makes them. Inside a kernel all levels are unsigned: flipping
// the top bit of an int8 adds 128 to it. No FMA is used, so every target gives the same bits.
#pragma once

#include "kernels/common.h"

namespace tl::TL_TARGET {

// A block is one vector of bytes. Its quarter i holds the bytes i, i + 4, i + 8..., so shifts alone take it
// apart and put it together.
constexpr int kBlock = sizeof(Words);
constexpr uint32_t kEveryByte = 0x01010101;

TL_INLINE uint8_t flip_of(int dtype) { return dtype == TL_INT8 ? 0x80 : 0; }
TL_INLINE Ints quarter(Words block, int i) { return bit_cast<Ints>(block >> 8 * i & 0xFF); }

// Copies fewer than Limit bytes, far more cheaply than a call to memcpy.
template <int Limit> TL_INLINE void copy_few(uint8_t *to, const uint8_t *from, int64_t count) {
#pragma GCC unroll 6
    for (int piece = 32; piece > 0; piece /= 2)
        if (piece < Limit && count & piece) __builtin_memcpy(to, from, piece), to += piece, from += piece;
}

TL_INLINE void store_block(uint8_t *to, Words block, int64_t count) {
    if (count >= kBlock) return void(__builtin_memcpy(to, &block, kBlock));
    uint8_t bytes[2 * kBlock];
    __builtin_memcpy(bytes, &block, kBlock);
    copy_few<kBlock>(to, bytes, count);
}

// The last block of a row overlaps the one before it, unless the row is shorter than a block.
TL_INLINE int64_t block_start(int64_t unaligned, int64_t length) {
    return larger(0, smaller(unaligned, length - kBlock));
}

// Rows from whose starts a whole block may be read. Short ones are copied, to make room after the last.
class BlockRows {
  public:
    BlockRows(const uint8_t *rows, int64_t count, int64_t length)
        : copy_(length < kBlock ? count * length + kBlock : 0), data(length < kBlock ? copy_ : rows) {
        if (length >= kBlock) return;
        __builtin_memcpy(copy_, rows, count * length);
        __builtin_memset(copy_ + count * length, 0, kBlock);
    }

  private:
    Scratch<uint8_t> copy_;

  public:
    const uint8_t *const data;
};

// Rounds to even, adds the zero point and saturates. A NaN gives the highest level.
class Rounding {
  public:
    TL_LAMBDA explicit Rounding(const tl_levels &levels)
        : flip_(flip_of(levels.dtype)), zero_(levels.zero + flip_), lowest_(levels.low + flip_),
          low_(splat(levels.low - levels.zero)), high_(splat(levels.high - levels.zero)) {}

    TL_LAMBDA Words block(const Floats (&quarters)[4]) const {
#ifdef TL_PACKS_LEVELS
        return bit_cast<Words>(interleave_levels(packed(quarters)));
#else
        const Words low = rounded(quarters[0]) + (rounded(quarters[1]) << 8);
        const Words high = rounded(quarters[2]) + (rounded(quarters[3]) << 8);
        return (low + (high << 16) + shift() * kEveryByte) ^ flip_ * kEveryByte;
#endif
    }

    // Two rows of a tile, one after the other in `x`.
    TL_LAMBDA void store_rows(uint8_t *first, uint8_t *second, const Floats (&x)[2 * kTileVectors]) const {
#ifdef TL_PACKS_LEVELS
        store_level_rows(first, second, packed(x));
#else
#pragma GCC unroll 8
        for (int i = 0; i < 2 * kTileVectors; i++)
            store_narrow((i < kTileVectors ? first : second) + i % kTileVectors * kLanes,
                         bit_cast<Ints>((rounded(x[i]) + shift()) ^ flip_));
#endif
    }

  private:
    TL_LAMBDA Words rounded(Floats x) const {
        return bit_cast<Words>(at_least(at_most(x, high_), low_) + kRounder);
    }
    TL_LAMBDA uint32_t shift() const { return zero_ - bit_cast<uint32_t>(kRounder); }

#ifdef TL_PACKS_LEVELS
    TL_LAMBDA Ints packed(const Floats (&x)[4]) const { return pack_levels(x, high_, zero_, lowest_, flip_); }
#endif

    uint32_t flip_, zero_;
    [[maybe_unused]] uint32_t lowest_;
    Floats low_, high_;
};

} // namespace tl::TL_TARGET

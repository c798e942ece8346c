// The geometry of a window that slides over channels-last images.
#pragma once

#include "kernels/common.h"

namespace tl::TL_TARGET {

TL_INLINE int64_t volume(const int64_t (&sizes)[3]) { return sizes[0] * sizes[1] * sizes[2]; }

TL_INLINE int64_t most_taps(const tl_window &window) {
    int64_t count = 1;
    for (int d = 0; d < 3; d++) count *= smaller(window.kernel[d], window.input[d]);
    return count;
}

// An output pixel, which steps through the output in memory order.
struct Pixel {
    int64_t image, index[3];

    Pixel(const tl_window &window, int64_t number) {
        for (int d = 2; d >= 0; d--) {
            const int64_t size = window.output[d];
            if (size == 1) index[d] = 0;
            else if (number < size) index[d] = number, number = 0;
            else index[d] = number % size, number /= size;
        }
        image = number;
    }

    void advance(const tl_window &window, int64_t steps = 1) {
        if ((index[2] += steps) < window.output[2]) return;
        index[2] = 0;
        if (++index[1] < window.output[1]) return;
        index[1] = 0;
        if (++index[0] < window.output[0]) return;
        index[0] = 0;
        image++;
    }

    // The input coordinate of the window's first tap.
    int64_t origin(const tl_window &window, int d) const {
        return index[d] * window.stride[d] - window.pad_before[d];
    }

    // How many pixels from this one on, along its row, have windows that stay inside the row.
    int64_t inner_run(const tl_window &window) const {
        const int64_t x = origin(window, 2);
        const int64_t room = window.input[2] - 1 - (x + (window.kernel[2] - 1) * window.dilation[2]);
        if (x < 0 || room < 0) return 0;
        return smaller(window.output[2] - index[2],
                       (window.stride[2] == 1 ? room : room / window.stride[2]) + 1);
    }
};

TL_INLINE bool inside(int64_t coordinate, int64_t size) {
    return static_cast<uint64_t>(coordinate) < static_cast<uint64_t>(size);
}

// The number of the input pixel at these coordinates.
TL_INLINE int64_t input_pixel(const tl_window &window, int64_t image, int64_t z, int64_t y, int64_t x) {
    return ((image * window.input[0] + z) * window.input[1] + y) * window.input[2] + x;
}

// A position in the kernel, which steps through it in memory order.
class TapCursor {
  public:
    TapCursor(const tl_window &window, int64_t number) : window_(window) {
        for (int d = 2; d >= 0 && number > 0; d--)
            index_[d] = number % window.kernel[d], number /= window.kernel[d];
    }

    // The steps must not pass the end of a row of the kernel.
    TL_LAMBDA void advance(int64_t steps) {
        if ((index_[2] += steps) < window_.kernel[2]) return;
        index_[2] = 0;
        if (++index_[1] == window_.kernel[1]) index_[1] = 0, index_[0]++;
    }

    // How far it lies from the first tap: along one dimension, and in pixels of the input.
    TL_LAMBDA int64_t shift(int d) const { return index_[d] * window_.dilation[d]; }
    TL_LAMBDA int64_t offset() const { return input_pixel(window_, 0, shift(0), shift(1), shift(2)); }

  private:
    const tl_window &window_;
    int64_t index_[3] = {};
};

// Where the windows of up to kTileRows successive output pixels start.
struct StripWindows {
    const tl_window &window;
    // Most strips lie within one row of the image, clear of its sides. Their windows then differ only by a
    // step, and just the first is listed.
    bool is_even;
    int64_t origins[kTileRows][3], corners[kTileRows]; // as coordinates, and as numbers of input pixels

    TL_LAMBDA StripWindows(const tl_window &of, int64_t first, int64_t count) : window(of) {
        Pixel pixel(window, first);
        is_even = pixel.inner_run(window) >= count;
        for (int64_t r = 0; r == 0 || (!is_even && r < count); r++, pixel.advance(window)) {
            for (int d = 0; d < 3; d++) origins[r][d] = pixel.origin(window, d);
            corners[r] = input_pixel(window, pixel.image, origins[r][0], origins[r][1], origins[r][2]);
        }
    }

    // Whether the tap falls on a row of the input, and whether on one of its pixels.
    TL_LAMBDA bool has_row(int64_t r, const TapCursor &tap) const {
        return inside(origins[r][0] + tap.shift(0), window.input[0]) &&
               inside(origins[r][1] + tap.shift(1), window.input[1]);
    }

    TL_LAMBDA bool has_pixel(int64_t r, const TapCursor &tap) const {
        return has_row(r, tap) && inside(origins[r][2] + tap.shift(2), window.input[2]);
    }
};

// A position of the window that falls on the input, not on its padding.
struct Tap {
    int64_t input, number; // an input pixel; a position in the kernel
};

// The taps along one dimension that fall on the input. A window may be far larger than that.
struct TapRange {
    int64_t origin, first, end;

    TapRange(const tl_window &window, const Pixel &pixel, int d) : origin(pixel.origin(window, d)) {
        const auto taps_within = [step = window.dilation[d]](int64_t length) TL_LAMBDA {
            return length <= 0 ? 0 : step == 1 ? length : divide_up(length, step);
        };
        first = taps_within(-origin), end = smaller(window.kernel[d], taps_within(window.input[d] - origin));
    }
};

TL_INLINE int64_t list_taps(const tl_window &window, const Pixel &pixel, Tap *taps) {
    const TapRange z(window, pixel, 0), y(window, pixel, 1), x(window, pixel, 2);
    int64_t count = 0;
    for (int64_t i = z.first; i < z.end; i++)
        for (int64_t j = y.first; j < y.end; j++) {
            const int64_t row = input_pixel(window, pixel.image, z.origin + i * window.dilation[0],
                                            y.origin + j * window.dilation[1], x.origin);
            for (int64_t k = x.first; k < x.end; k++)
                taps[count++] = {row + k * window.dilation[2],
                                 (i * window.kernel[1] + j) * window.kernel[2] + k};
        }
    return count;
}

// Calls body(number, pixel, length, taps, tap_count) for runs of up to `longest` pixels in a row that
// share their taps, but for a shift of one stride a pixel.
template <class Body>
TL_INLINE void for_each_run(const tl_window &window, int64_t begin, int64_t end, int64_t longest,
                            const Body &body) {
    Scratch<Tap> taps(most_taps(window));
    Pixel pixel(window, begin);
    for (int64_t number = begin, length; number < end; number += length) {
        length = larger(1, smaller(pixel.inner_run(window), smaller(longest, end - number)));
        body(number, pixel, length, static_cast<const Tap *>(taps), list_taps(window, pixel, taps));
        pixel.advance(window, length);
    }
}

// Taps on the input or its declared padding. A window may reach past both when sizes round up.
TL_INLINE int64_t padded_tap_count(const tl_window &window, const Pixel &pixel) {
    int64_t count = 1;
    for (int d = 0; d < 3; d++) {
        const int64_t room = window.input[d] + window.pad_after[d] - pixel.origin(window, d);
        count *= smaller(window.kernel[d], divide_up(room, window.dilation[d]));
    }
    return count;
}

} // namespace tl::TL_TARGET

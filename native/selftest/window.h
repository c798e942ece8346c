// Random sliding windows, for convolution and pooling.
#pragma once

#include "selftest/trial.h"

namespace tl::selftest {

inline int64_t volume(const int64_t (&sizes)[3]) { return sizes[0] * sizes[1] * sizes[2]; }

inline tl_window random_window(Trial &trial, int64_t channels, bool for_winograd = false) {
    tl_window window{};
    window.images = trial.between(1, 2), window.channels = channels;
    const int first = for_winograd ? 1 : trial.pick({0, 1, 1, 2});
    const bool pointwise = !for_winograd && trial.one_in(8);
    for (int d = 0; d < 3; d++) {
        window.kernel[d] = window.stride[d] = window.dilation[d] = window.output[d] = 1;
        if (d >= first) window.output[d] = trial.between(1, for_winograd ? 26 : d == 2 ? 19 : 4 + d);
        if (d >= first && !pointwise) {
            window.kernel[d] = for_winograd ? 3 : trial.between(1, 2 + d);
            if (!for_winograd)
                window.stride[d] = trial.pick({1, 1, 2}), window.dilation[d] = trial.pick({1, 1, 2});
            window.pad_before[d] = trial.between(0, window.kernel[d] / 2);
            window.pad_after[d] = trial.between(0, (window.kernel[d] - 1) / 2);
        }
        window.input[d] = (window.output[d] - 1) * window.stride[d] +
                          (window.kernel[d] - 1) * window.dilation[d] + 1 - window.pad_before[d] -
                          window.pad_after[d];
    }
    return window;
}

} // namespace tl::selftest

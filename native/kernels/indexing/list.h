#pragma once

// clang-format off
#define TL_FOR_EACH_INDEXING_KERNEL(X) \
    X(sort) X(suppress) X(take) X(locate) X(scatter) X(scan) X(band) X(resample) X(sample_grid) \
    X(sample_regions) X(spectra) X(distances) X(normalize_groups) X(recur)
// clang-format on

/* Selection, scattering and sampling. Data is contiguous unless a plan has strides for it, and positions are
 * int64. Each comment ends with the operands. */

/* The first `count` of each row of float16 or float32 in a stable sort, where NaN is the largest value.
 * A row is shorter than 2^31. Values, positions; rows. */
typedef struct {
    int64_t rows, length, count;
    int32_t dtype, descending;
} tl_sort_plan;

int tl_sort(const tl_sort_plan *plan, const tl_address *operands);

typedef enum { TL_ORDERED_CORNERS, TL_ANY_CORNERS, TL_CENTRE_AND_SIZE } tl_box_format;

/* Non-maximum suppression. Up to `limit` rows of (image, class, box) for each class of each image, and their
 * number; float32 or float64 boxes [images, boxes, 4], float32 scores [images, classes, boxes]. */
typedef struct {
    int64_t images, classes, boxes, limit;
    int32_t dtype, format, has_least_score;
    float least_score; /* which a score has to exceed */
    double most_overlap;
} tl_suppress_plan;

int tl_suppress(const tl_suppress_plan *plan, const tl_address *operands);

/* A loop over a table, its positions, and one item for each position. The table's own strides leave out the
 * indexed dimension. A position out of range is refused before the table is written. */
typedef struct {
    tl_loop loop;
    int64_t length, stride; /* of the indexed dimension */
    int32_t wraps;          /* negative positions count from the end */
} tl_lookup;

/* Items; positions, table. */
typedef tl_lookup tl_take_plan;

int tl_take(const tl_take_plan *plan, const tl_address *operands);

/* Adds each position times the stride to an int64, so that several positions become one. Sums; positions,
 * what they are added to. */
typedef tl_lookup tl_locate_plan;

int tl_locate(const tl_locate_plan *plan, const tl_address *operands);

#define TL_ASSIGN -1

/* The loop's second-last axis runs along the indexed dimension, and items arrive in its order. A reduction
 * takes float32, float64 or int64. It also takes float16, which is rounded once, if the last axis holds
 * contiguous slices with one position each and both lengths are below 2^31. Table; positions, items. */
typedef struct {
    tl_lookup lookup;
    int32_t reduction;     /* TL_ASSIGN, TL_SUM, TL_PRODUCT, TL_MIN or TL_MAX */
    float factor;          /* on float16 and float32 items, in a reduction */
    int32_t is_expendable; /* the table may be partly written when a position is refused */
} tl_scatter_plan;

int tl_scatter(const tl_scatter_plan *plan, const tl_address *operands);

/* Running totals along the middle axis, kept in float64 or int64. The two dtypes are float16 or float32, or
 * else both float64 or both int64. For TL_MIN and TL_MAX the totals are int64: the last position of the
 * extreme or of a NaN. Totals; terms. */
typedef struct {
    int64_t outer, length, inner;
    int32_t reduction; /* TL_SUM, TL_PRODUCT, TL_MIN or TL_MAX */
    int32_t in_dtype, out_dtype;
} tl_scan_plan;

int tl_scan(const tl_scan_plan *plan, const tl_address *operands);

/* Reduces the float16 or float32 rows that each bag of positions names, and gives zeros for none. Refuses
 * positions out of range, and offsets that do not rise from 0 to `count`. [bags, width]; [rows, width],
 * [count] positions, offsets (absent if the bags are equal), [count] float32 factors (which may be absent).
 */
typedef struct {
    int64_t rows, width, count, bags, offset_count;
    int64_t skipped; /* a position that is left out, or -1 */
    int32_t dtype, takes_mean, takes_maximum;
} tl_reduce_bags_plan;

int tl_reduce_bags(const tl_reduce_bags_plan *plan, const tl_address *operands);

/* Keeps the diagonals from `lowest` to `highest` of each matrix, and clears the rest. Result; matrices. */
typedef struct {
    int64_t matrices, rows, columns, item_bytes, lowest, highest;
} tl_band_plan;

int tl_band(const tl_band_plan *plan, const tl_address *operands);

#define TL_FILLED -1

/* Elements of an axis that lie `step` bytes apart from byte `first` of the source on, unless that is
 * TL_FILLED. */
typedef struct {
    int64_t length, first, step;
} tl_run;

typedef struct {
    tl_run runs[3];
} tl_runs;

/* Two or more axes, none of them empty, and items of 1, 2, 4, 8 or 16 bytes. Result; strided source, filler.
 */
typedef struct {
    const tl_runs *axes;
    int32_t rank, item_bytes;
} tl_rearrange_plan;

int tl_rearrange(const tl_rearrange_plan *plan, const tl_address *operands);

/* Refuses counts that are negative, or do not add up to the total. [outer, total] slices; [outer, length]
 * slices, [length] counts. */
typedef struct {
    int64_t outer, length, total, slice_bytes;
} tl_repeat_slices_plan;

int tl_repeat_slices(const tl_repeat_slices_plan *plan, const tl_address *operands);

/* Where values belong in ascending rows of float32, float64 or int64, in which NaN is the largest.
 * [rows, count] positions; [rows, length], [rows, count] values. */
typedef struct {
    int64_t rows, length, count;
    int32_t dtype, goes_after_equals;
} tl_search_plan;

int tl_search(const tl_search_plan *plan, const tl_address *operands);

/* TL_SUM, TL_MIN or TL_MAX of bool or int64, along a middle axis that is not empty. int64 totals; terms. */
typedef tl_reduce_plan tl_reduce_integers_plan;

int tl_reduce_integers(const tl_reduce_integers_plan *plan, const tl_address *operands);

/* Softmax along the middle axis, of float16 or float32. Its sum is one chain in float32. Result; input. */
typedef struct {
    int64_t outer, length, inner;
    int32_t in_dtype, out_dtype, takes_log;
} tl_softmax_columns_plan;

int tl_softmax_columns(const tl_softmax_columns_plan *plan, const tl_address *operands);

/* Standardizes float16 or float32 [outer, channels, inner], which is not empty. Result; input, and for each
 * channel a mean, a variance, and a weight and a bias, which may be absent. */
typedef struct {
    int64_t outer, channels, inner;
    int32_t in_dtype, out_dtype, term_dtypes[4];
    float epsilon;
} tl_normalize_channels_plan;

int tl_normalize_channels(const tl_normalize_channels_plan *plan, const tl_address *operands);

/* `tl_pool` for contiguous planes, and a window of modest reach and stride. Result; input. */
typedef tl_pool_plan tl_pool_planes_plan;

int tl_pool_planes(const tl_pool_planes_plan *plan, const tl_address *operands);

typedef struct {
    int64_t first, end;
} tl_span;

/* Each window's maximum in planes of float16 or float32, and the position of its first occurrence or of the
 * last NaN. Maxima, positions; planes. */
typedef struct {
    int64_t planes, sizes[3], counts[3], steps[3];
    const tl_span *spans; /* of the windows along each axis in turn */
    int32_t dtype;
} tl_window_maxima_plan;

int tl_window_maxima(const tl_window_maxima_plan *plan, const tl_address *operands);

/* Weighted sums along the middle axis, of float16 or float32. Element i of the result has the taps from
 * starts[i] up to starts[i + 1]. Result; input. */
typedef struct {
    int64_t outer, length, new_length, inner;
    const int64_t *starts, *sources;
    const float *weights;
    int32_t in_dtype, out_dtype;
} tl_resample_plan;

int tl_resample(const tl_resample_plan *plan, const tl_address *operands);

/* Strided images of float16, float32 or float64. Coordinates are float64 for the last, and else float32. */
typedef struct {
    int32_t dtype, rank;
    int64_t count, channels, image_stride, channel_stride; /* strides are in elements */
    int64_t sizes[TL_MAX_RANK], strides[TL_MAX_RANK];
} tl_images;

typedef enum { TL_NEAREST = 1, TL_LINEAR = 2, TL_CUBIC = 4 } tl_filter; /* the taps along one axis */
typedef enum { TL_ZEROS, TL_BORDER, TL_REFLECTION } tl_padding;

/* [images, channels, points]; images, [images, points, rank] coordinates with the last axis first. */
typedef struct {
    tl_images images;
    int64_t points;
    int32_t filter, padding, aligns_corners;
} tl_sample_grid_plan;

int tl_sample_grid(const tl_sample_grid_plan *plan, const tl_address *operands);

#define TL_MAX_REGION_SAMPLES 1048576

/* Refuses a region that has no image, is not finite, or needs more samples along an axis than the limit.
 * [regions, channels, bins[0], bins[1]]; images of rank 2, rows of (image, x1, y1, x2, y2). */
typedef struct {
    tl_images images;
    int64_t regions, bins[2];
    int64_t samples; /* along each axis of a bin, or 0 for one in each pixel */
    double scale;
    int32_t is_aligned, takes_maximum;
} tl_sample_regions_plan;

int tl_sample_regions(const tl_sample_regions_plan *plan, const tl_address *operands);

/* The Fourier transforms of overlapping frames of real float16 or float32 signals. A prime factor p of the
 * length costs p steps for each sample. [signals, frames, bins, 2]; [signals, samples], a float32 window. */
typedef struct {
    int64_t signals, samples, frames, hop, length, bins;
    const float *roots; /* exp(-2 pi i k / length) for each k below the length, as pairs */
    int32_t dtype;
} tl_spectra_plan;

int tl_spectra(const tl_spectra_plan *plan, const tl_address *operands);

/* Distances of order 1 or 2 between float32 rows.
 * [batches, m, n] of float16 or float32; [batches, m, k], [batches, n, k]. */
typedef struct {
    int64_t batches, m, n, k;
    int32_t out_dtype, order;
} tl_distances_plan;

int tl_distances(const tl_distances_plan *plan, const tl_address *operands);

/* Group normalization of float16 or float32 [images, groups, channels, positions].
 * Result; input, and float32 weights and biases [groups, channels], which may be absent. */
typedef struct {
    int64_t images, groups, channels, positions;
    int32_t in_dtype, out_dtype;
    float epsilon;
    int32_t channels_last; /* then both are [images, positions, groups, channels] */
} tl_normalize_groups_plan;

int tl_normalize_groups(const tl_normalize_groups_plan *plan, const tl_address *operands);

// Sorting, suppression, lookups, scans, sampling, spectra, distances, groups and ragged recurrences.
#include <cmath>

#include "selftest/window.h"

namespace tl::selftest {
namespace {

Values any_values(Trial &trial) {
    return trial.pick({Values::kWhole, Values::kReal, Values::kNonFinite, Values::kSpecial});
}

template <class Plan>
int launch(int (*kernel)(const Plan *, const tl_address *), const Plan &plan,
           std::vector<tl_address> operands) {
    operands.resize(TL_MAX_OPERANDS);
    return kernel(&plan, operands.data());
}

tl_address integers(Trial &trial, int64_t count, int64_t low, int64_t high) {
    const tl_address numbers = trial.buffer(8 * count);
    for (int64_t i = 0; i < count; i++) at<int64_t>(numbers)[i] = trial.between(low, high);
    return numbers;
}

void sort(Trial &trial) {
    const int64_t length = trial.size(trial.pick({300, 9000}));
    const int64_t count = trial.one_in(3) ? length : trial.between(0, divide_up(length, 8));
    const tl_sort_plan plan{trial.between(1, 5), length, count, trial.float_dtype(), trial.one_in(2)};
    const tl_address in = trial.input(plan.dtype, plan.rows * length, any_values(trial));
    const tl_address values = trial.output(plan.dtype, plan.rows * count),
                     places = trial.output(TL_INT64, plan.rows * count);
    trial.succeeds(launch(tl_sort, plan, {values, places, in}));
    for (int64_t i = 1; i < count; i++) {
        const double a = read_value(plan.dtype, values, i - 1), b = read_value(plan.dtype, values, i);
        trial.expect(!(plan.descending ? a < b : a > b), "values are in order");
        trial.expect(a != b || at<int64_t>(places)[i - 1] < at<int64_t>(places)[i], "ties keep their order");
    }
}

void suppress(Trial &trial) {
    const int64_t boxes = trial.size(600) - 1;
    const tl_suppress_plan plan{trial.between(1, 3),
                                trial.size(30),
                                boxes,
                                trial.between(0, boxes),
                                trial.pick({TL_FLOAT32, TL_FLOAT64}),
                                trial.number % 3,
                                trial.one_in(2),
                                0.5f,
                                0.3};
    const int64_t groups = plan.images * plan.classes, room = 3 * groups * plan.limit;
    const tl_address rows = trial.output(TL_INT64, room), count = trial.output(TL_INT64, 1);
    const tl_address corners = trial.input(plan.dtype, plan.images * boxes * 4, Values::kNonFinite);
    const tl_address scores = trial.input(TL_FLOAT32, groups * boxes, any_values(trial));
    for (int64_t i = 0; i < room; i++) at<int64_t>(rows)[i] = 0;
    trial.succeeds(launch(tl_suppress, plan, {rows, count, corners, scores}));
}

// [outer, count, width] items and positions, and a table of [outer, length, width].
struct Lookup {
    int64_t shape[3], strides[9], items, elements;
    tl_address positions;
    tl_lookup plan;

    Lookup(Trial &trial, int dtype, bool has_slices, bool is_table_first)
        : shape{trial.between(1, 4), trial.size(200), trial.one_in(4) ? 1 : trial.size(200)} {
        const int64_t length = trial.size(50), size = size_of(dtype), count = shape[1], width = shape[2];
        const int64_t across = has_slices ? 1 : width;
        const int64_t table[] = {length * width * size, 0, size},
                      dense[] = {count * width * size, width * size, size};
        const int64_t places[] = {count * across * 8, across * 8, has_slices ? 0 : 8};
        for (int i = 0; i < 3; i++)
            strides[i] = (is_table_first ? table : dense)[i], strides[3 + i] = places[i],
            strides[6 + i] = (is_table_first ? dense : table)[i];
        items = shape[0] * count * width, elements = shape[0] * length * width;
        plan = {{3, 3, shape, strides, {dtype, TL_INT64, dtype}}, length, width * size, true};
        positions = integers(trial, shape[0] * count * across, -length, length - 1);
    }

    void spoil(Trial &trial) const {
        *at<int64_t>(positions) = trial.pick({plan.length, -plan.length - 1, INT64_MIN});
    }
};

void take(Trial &trial) {
    const int dtype = trial.pick({TL_UINT8, TL_INT16, TL_INT32, TL_INT64});
    const Lookup lookup(trial, dtype, trial.one_in(2), false);
    const tl_address table =
        trial.input(dtype, lookup.elements, dtype == TL_INT64 ? Values::kWhole : Values::kBits);
    const auto kernel = dtype == TL_INT64 && trial.one_in(2) ? tl_locate : tl_take;
    trial.succeeds(launch(kernel, lookup.plan, {trial.output(dtype, lookup.items), lookup.positions, table}));
    lookup.spoil(trial);
    const int status = launch(kernel, lookup.plan, {trial.buffer(8 * lookup.items), lookup.positions, table});
    trial.expect(status == TL_INDEX_OUT_OF_RANGE, "a position out of range is refused");
}

void scatter(Trial &trial) {
    const int reduction = trial.pick<int>({TL_ASSIGN, TL_SUM, TL_PRODUCT, TL_MIN, TL_MAX});
    const int dtype = trial.pick({TL_FLOAT16, TL_FLOAT32, TL_FLOAT64, TL_INT64});
    const Lookup lookup(trial, dtype, dtype == TL_FLOAT16 || trial.one_in(2), true);
    tl_scatter_plan plan{lookup.plan, reduction, trial.pick({1.0f, 0.3f}), false};
    const tl_address items =
        trial.input(dtype, lookup.items, dtype == TL_INT64 ? Values::kWhole : Values::kNonFinite);
    const tl_address table = trial.output(dtype, lookup.elements);
    for (int64_t i = 0; i < lookup.elements; i++) write_value(dtype, table, i, i % 3);
    trial.succeeds(launch(tl_scatter, plan, {table, lookup.positions, items}));
    lookup.spoil(trial);
    const int status = launch(tl_scatter, plan, {0, lookup.positions, items});
    trial.expect(status == TL_INDEX_OUT_OF_RANGE, "a position out of range is refused before any write");
    plan.is_expendable = true;
    trial.expect(launch(tl_scatter, plan, {trial.buffer(8 * lookup.elements), lookup.positions, items}) ==
                     status,
                 "it is also refused while writing");
}

void scan(Trial &trial) {
    const int wide = trial.pick({0, 0, int{TL_FLOAT64}, int{TL_INT64}});
    const int64_t inner = trial.one_in(2) ? 1 : trial.size(600);
    const int reduction = trial.pick({TL_SUM, TL_PRODUCT, TL_SUM, TL_MIN, TL_MAX});
    const bool finds = reduction == TL_MIN || reduction == TL_MAX;
    const tl_scan_plan plan{trial.between(1, 5),
                            trial.size(inner == 1 ? 9000 : 60),
                            inner,
                            reduction,
                            wide ? wide : trial.float_dtype(),
                            finds  ? TL_INT64
                            : wide ? wide
                                   : trial.float_dtype()};
    const int64_t count = plan.outer * plan.length * inner;
    const tl_address in =
        trial.input(plan.in_dtype, count, wide == TL_INT64 ? Values::kWhole : Values::kReal);
    trial.succeeds(launch(tl_scan, plan, {trial.output(plan.out_dtype, count), in}));
}

void reduce_bags(Trial &trial) {
    const int64_t rows = trial.size(50), bags = trial.size(60), count = bags * trial.between(1, 9);
    const int mode = trial.between(0, 2);
    const tl_reduce_bags_plan plan{
        rows,      trial.size(300), count, bags, bags, trial.between(-1, 1), trial.float_dtype(),
        mode == 1, mode == 2};
    const tl_address table = trial.input(plan.dtype, rows * plan.width, Values::kReal),
                     positions = trial.buffer(8 * count);
    const tl_address offsets = trial.one_in(2) ? trial.buffer(8 * bags) : 0;
    const tl_address factors = trial.one_in(2) ? trial.input(TL_FLOAT32, count, Values::kReal) : 0;
    for (int64_t i = 0; i < count; i++) at<int64_t>(positions)[i] = trial.between(0, rows - 1);
    for (int64_t i = 0, edge = 0; offsets && i < bags; i++, edge = smaller(count, edge + trial.between(0, 9)))
        at<int64_t>(offsets)[i] = edge;
    const tl_address out = trial.output(plan.dtype, bags * plan.width);
    trial.succeeds(launch(tl_reduce_bags, plan, {out, table, positions, offsets, factors}));
    at<int64_t>(positions)[trial.between(0, count - 1)] = trial.pick({int64_t{-1}, rows});
    const int status = launch(tl_reduce_bags, plan,
                              {trial.buffer(4 * bags * plan.width), table, positions, offsets, factors});
    trial.expect(status == TL_INDEX_OUT_OF_RANGE, "a position out of range is refused");
}

void band(Trial &trial) {
    const tl_band_plan plan{trial.between(1, 4),   trial.size(300),        trial.size(300),
                            trial.pick({1, 2, 8}), trial.between(-50, 20), trial.between(-20, 50)};
    const int64_t bytes = plan.matrices * plan.rows * plan.columns * plan.item_bytes;
    trial.succeeds(
        launch(tl_band, plan, {trial.output(TL_UINT8, bytes), trial.input(TL_UINT8, bytes, Values::kBits)}));
}

void rearrange(Trial &trial) {
    const int rank = trial.between(2, 4), size = trial.pick({1, 2, 4, 8, 16});
    std::vector<tl_runs> axes(rank);
    int64_t stride = size * trial.pick({1, 1, 2}), bytes = size;
    for (int d = rank - 1; d >= 0; d--) {
        const int64_t length = d < rank - 1 ? trial.between(1, 3) : trial.size(rank == 2 ? 20000 : 100);
        int64_t total = 0;
        for (tl_run &run : axes[d].runs) {
            const int64_t count = trial.between(total == 0, length), step = trial.between(-1, 1);
            const int64_t first = step < 0 ? length - 1 : length - larger(count, 1);
            run = {count, trial.one_in(5) ? TL_FILLED : first * stride, step * stride}, total += count;
        }
        stride *= length, bytes *= total;
    }
    trial.succeeds(launch(tl_rearrange, {axes.data(), rank, size},
                          {trial.output(TL_UINT8, bytes), trial.input(TL_UINT8, stride, Values::kBits),
                           trial.input(TL_UINT8, size, Values::kBits)}));
}

void repeat_slices(Trial &trial) {
    tl_repeat_slices_plan plan{trial.between(1, 4), trial.size(100), 0,
                               2 * trial.pick<int64_t>({1, trial.size(700)})};
    const tl_address counts = integers(trial, plan.length, 0, 4);
    for (int64_t i = 0; i < plan.length; i++) plan.total += at<int64_t>(counts)[i];
    const tl_address in = trial.input(TL_UINT8, plan.outer * plan.length * plan.slice_bytes, Values::kBits);
    const tl_address out = trial.output(TL_UINT8, plan.outer * plan.total * plan.slice_bytes);
    trial.succeeds(launch(tl_repeat_slices, plan, {out, in, counts}));
    *at<int64_t>(counts) = trial.pick<int64_t>({-1, 5, INT64_MAX});
    trial.expect(launch(tl_repeat_slices, plan, {0, in, counts}) == TL_INDEX_OUT_OF_RANGE,
                 "other counts are refused");
}

void search(Trial &trial) {
    const tl_search_plan plan{trial.between(1, 3), trial.size(300) - 1, trial.size(300),
                              trial.pick({TL_FLOAT32, TL_FLOAT64, TL_INT64}), trial.one_in(2)};
    const auto input = [&](int64_t length) {
        return trial.input(plan.dtype, plan.rows * length,
                           plan.dtype == TL_INT64 ? Values::kWhole : Values::kNonFinite);
    };
    trial.succeeds(
        launch(tl_search, plan,
               {trial.output(TL_INT64, plan.rows * plan.count), input(plan.length), input(plan.count)}));
}

void reduce_integers(Trial &trial) {
    const int64_t inner = trial.one_in(2) ? 1 : trial.size(600);
    const tl_reduce_integers_plan plan{trial.pick({TL_SUM, TL_MIN, TL_MAX}),
                                       trial.pick({TL_BOOL, TL_INT64}),
                                       TL_INT64,
                                       0,
                                       trial.between(1, 4),
                                       trial.size(inner == 1 ? 70000 : 60),
                                       inner,
                                       1};
    const tl_address in = trial.input(plan.in_dtype, plan.outer * plan.length * inner, Values::kWhole);
    trial.succeeds(launch(tl_reduce_integers, plan, {trial.output(TL_INT64, plan.outer * inner), in}));
}

void softmax_columns(Trial &trial) {
    const tl_softmax_columns_plan plan{trial.between(1, 3), trial.size(100),     trial.size(200),
                                       trial.float_dtype(), trial.float_dtype(), trial.one_in(2)};
    const int64_t count = plan.outer * plan.length * plan.inner;
    trial.succeeds(launch(tl_softmax_columns, plan,
                          {trial.output(plan.out_dtype, count, {0, 2e-6}),
                           trial.input(plan.in_dtype, count, Values::kNonFinite)}));
}

void normalize_channels(Trial &trial) {
    const int dtype = trial.float_dtype();
    const int64_t inner = trial.one_in(2) ? 1 : trial.size(9000);
    const tl_normalize_channels_plan plan{trial.size(inner == 1 ? 300 : 2),
                                          trial.size(inner == 1 ? 200 : 5),
                                          inner,
                                          trial.float_dtype(),
                                          trial.float_dtype(),
                                          {dtype, dtype, dtype, dtype},
                                          3};
    const int64_t count = plan.outer * plan.channels * inner;
    const auto term = [&](bool is_absent) {
        return is_absent ? 0 : trial.input(dtype, plan.channels, Values::kReal);
    };
    trial.succeeds(
        launch(tl_normalize_channels, plan,
               {trial.output(plan.out_dtype, count), trial.input(plan.in_dtype, count, Values::kNonFinite),
                term(false), term(false), term(trial.one_in(3)), term(trial.one_in(3))}));
}

void pool_planes(Trial &trial) {
    const tl_pool_planes_plan plan{random_window(trial, trial.between(1, 3)), trial.number % 4,
                                   trial.float_dtype(), trial.float_dtype()};
    const int64_t planes = plan.window.images * plan.window.channels;
    const tl_address in = trial.input(plan.in_dtype, planes * volume(plan.window.input), any_values(trial));
    trial.succeeds(launch(tl_pool_planes, plan,
                          {trial.output(plan.out_dtype, planes * volume(plan.window.output)), in}));
}

void window_maxima(Trial &trial) {
    tl_window_maxima_plan plan{trial.size(20), {}, {}, {}, nullptr, trial.float_dtype()};
    std::vector<tl_span> spans;
    int64_t inputs = plan.planes, outputs = plan.planes;
    for (int d = 0; d < 3; d++) {
        inputs *= plan.sizes[d] = trial.between(1, 9), outputs *= plan.counts[d] = trial.between(1, 6);
        plan.steps[d] = trial.between(1, 2);
        for (int64_t i = 0; i < plan.counts[d]; i++) {
            const int64_t first = trial.between(0, plan.sizes[d] - 1);
            spans.push_back({first, trial.between(first, plan.sizes[d])});
        }
    }
    plan.spans = spans.data();
    trial.succeeds(launch(tl_window_maxima, plan,
                          {trial.output(plan.dtype, outputs), trial.output(TL_INT64, outputs),
                           trial.input(plan.dtype, inputs, any_values(trial))}));
}

void resample(Trial &trial) {
    const int64_t length = trial.size(80), new_length = trial.size(80),
                  inner = trial.pick<int64_t>({1, 3, trial.size(100)});
    std::vector<int64_t> starts{0};
    for (int64_t i = 0; i < new_length; i++) starts.push_back(starts.back() + trial.between(1, 5));
    const tl_resample_plan plan{trial.size(50),
                                length,
                                new_length,
                                inner,
                                starts.data(),
                                at<int64_t>(integers(trial, starts.back(), 0, length - 1)),
                                at<float>(trial.input(TL_FLOAT32, starts.back(), Values::kReal)),
                                trial.float_dtype(),
                                trial.float_dtype()};
    const tl_address in = trial.input(plan.in_dtype, plan.outer * length * inner, Values::kNonFinite);
    trial.succeeds(launch(tl_resample, plan,
                          {trial.output(plan.out_dtype, plan.outer * new_length * inner, {1e-5}), in}));
}

tl_images random_images(Trial &trial, int rank) {
    tl_images images{trial.pick({TL_FLOAT16, TL_FLOAT32, TL_FLOAT64}),
                     rank,
                     trial.between(1, 3),
                     trial.size(70),
                     0,
                     1,
                     {},
                     {}};
    const bool is_channels_last = !trial.one_in(3);
    int64_t stride = is_channels_last ? images.channels : 1;
    for (int axis = rank - 1; axis >= 0; axis--)
        images.strides[axis] = stride, stride *= images.sizes[axis] = trial.between(1, 9);
    if (!is_channels_last) images.channel_stride = stride, stride *= images.channels;
    images.image_stride = stride;
    return images;
}

tl_address pixels_of(Trial &trial, const tl_images &images) {
    return trial.input(images.dtype, images.count * images.image_stride, Values::kNonFinite);
}

int coordinate_dtype(const tl_images &images) { return images.dtype == TL_FLOAT64 ? TL_FLOAT64 : TL_FLOAT32; }

void sample_grid(Trial &trial) {
    const tl_images images = random_images(trial, trial.pick({1, 2, 2, 3}));
    const tl_sample_grid_plan plan{images, trial.size(200), trial.pick({TL_NEAREST, TL_LINEAR, TL_CUBIC}),
                                   trial.number % 3, trial.one_in(2)};
    const tl_address in = pixels_of(trial, images);
    const tl_address grid =
        trial.input(coordinate_dtype(images), images.count * plan.points * images.rank, any_values(trial));
    const tl_address out = trial.output(images.dtype, images.count * images.channels * plan.points);
    trial.succeeds(launch(tl_sample_grid, plan, {out, in, grid}));
}

void sample_regions(Trial &trial) {
    const tl_images images = random_images(trial, 2);
    const tl_sample_regions_plan plan{
        images,          trial.size(30), {trial.between(1, 7), trial.between(1, 7)}, trial.between(0, 3), 5,
        trial.one_in(2), trial.one_in(3)};
    const int dtype = coordinate_dtype(images);
    const int64_t count = plan.regions * images.channels * plan.bins[0] * plan.bins[1];
    const tl_address in = pixels_of(trial, images),
                     regions = trial.input(dtype, 5 * plan.regions, Values::kReal);
    for (int64_t i = 0; i < plan.regions; i++) write_value(dtype, regions, 5 * i, i % images.count);
    trial.succeeds(launch(tl_sample_regions, plan, {trial.output(images.dtype, count), in, regions}));
    write_value(dtype, regions, trial.between(0, 4), trial.pick({kNaN, kInfinity}));
    const int status = launch(tl_sample_regions, plan, {trial.buffer(8 * count), in, regions});
    trial.expect(status == TL_INDEX_OUT_OF_RANGE, "a region that is not finite is refused");
}

void spectra(Trial &trial) {
    const int64_t length = trial.pick<int64_t>({256, 400, trial.size(60)}), frames = trial.size(50),
                  hop = trial.size(70);
    std::vector<float> roots;
    for (int64_t i = 0; i < 2 * length; i++)
        roots.push_back(std::cos(2 * M_PI * (i / 2) / length + i % 2 * M_PI / 2));
    const tl_spectra_plan plan{trial.between(1, 3),
                               (frames - 1) * hop + length,
                               frames,
                               hop,
                               length,
                               trial.pick({length, length / 2 + 1}),
                               roots.data(),
                               trial.float_dtype()};
    const tl_address in = trial.input(plan.dtype, plan.signals * plan.samples, Values::kReal);
    const tl_address window = trial.one_in(3) ? 0 : trial.input(TL_FLOAT32, length, Values::kReal);
    trial.succeeds(
        launch(tl_spectra, plan,
               {trial.output(plan.dtype, plan.signals * frames * plan.bins * 2, {1e-4}), in, window}));
}

void distances(Trial &trial) {
    const tl_distances_plan plan{trial.between(1, 2), trial.size(300),     trial.size(70),
                                 trial.size(600) - 1, trial.float_dtype(), trial.pick({1, 2, 2})};
    const tl_address a = trial.input(TL_FLOAT32, plan.batches * plan.m * plan.k, Values::kNonFinite);
    const tl_address b = trial.input(TL_FLOAT32, plan.batches * plan.n * plan.k, Values::kReal);
    trial.succeeds(launch(tl_distances, plan,
                          {trial.output(plan.out_dtype, plan.batches * plan.m * plan.n, {0, 1e-5}), a, b}));
}

void normalize_groups(Trial &trial) {
    const tl_normalize_groups_plan plan{trial.between(1, 3),
                                        trial.between(1, 5),
                                        trial.between(1, 5),
                                        trial.size(3000),
                                        trial.float_dtype(),
                                        trial.float_dtype(),
                                        1e-2f,
                                        trial.one_in(2)};
    const int64_t channels = plan.groups * plan.channels, count = plan.images * channels * plan.positions;
    const auto term = [&] { return trial.one_in(3) ? 0 : trial.input(TL_FLOAT32, channels, Values::kReal); };
    trial.succeeds(launch(tl_normalize_groups, plan,
                          {trial.output(plan.out_dtype, count, {1e-5}),
                           trial.input(plan.in_dtype, count, Values::kNonFinite), term(), term()}));
}

void recur(Trial &trial) {
    const bool is_lstm = trial.number % 3 == 0, resets_first = trial.number % 3 == 1;
    const int64_t one = 1, steps = trial.between(0, 3), batch = trial.size(40), size = trial.size(40),
                  strides[3] = {};
    const int64_t gates = 3 + is_lstm, width = (gates - resets_first) * size, count = batch * size;
    const auto product_of = [&](int64_t columns) {
        return tl_gemm_plan{{1, 3, &one, strides, {TL_FLOAT32, TL_FLOAT32, TL_FLOAT32}},
                            batch,
                            columns,
                            size,
                            4 * size,
                            4,
                            4,
                            4 * size,
                            TL_STRIDED,
                            0,
                            false,
                            {TL_FLOAT32, 0, TL_FLOAT32, 0, -1, 0, -kInfinity, kInfinity, false}};
    };
    const tl_gemm_plan product = product_of(width), candidate = product_of(size);
    const int dtype = trial.float_dtype();
    const tl_recurrence_plan plan{&product, steps, trial.one_in(2), {1, 0, 2, 3},
                                  dtype,    dtype, dtype,           resets_first ? &candidate : nullptr};
    const auto input = [&](int type, int64_t length) { return trial.input(type, length, Values::kReal); };
    const auto output = [&](int64_t length) { return trial.output(dtype, length, {1e-3}); };
    trial.succeeds(
        launch(tl_recurrence, plan,
               {output(steps * count), output(count), is_lstm ? output(count) : 0,
                input(TL_FLOAT32, steps * count * gates), input(dtype, count),
                is_lstm ? input(dtype, count) : 0, input(TL_FLOAT32, width * size), input(TL_FLOAT32, width),
                input(TL_FLOAT32, size * size), trial.one_in(4) ? 0 : integers(trial, batch, 0, steps)}));
}

} // namespace

std::vector<Group> indexing_groups() {
    return {{"sort", 80, sort},
            {"suppress", 30, suppress},
            {"take", 30, take},
            {"scatter", 60, scatter},
            {"scan", 60, scan},
            {"reduce_bags", 30, reduce_bags},
            {"band", 10, band},
            {"rearrange", 40, rearrange},
            {"repeat_slices", 12, repeat_slices},
            {"search", 18, search},
            {"reduce_integers", 24, reduce_integers},
            {"softmax_columns", 24, softmax_columns},
            {"normalize_channels", 20, normalize_channels},
            {"pool_planes", 40, pool_planes},
            {"window_maxima", 12, window_maxima},
            {"resample", 40, resample},
            {"sample_grid", 60, sample_grid},
            {"sample_regions", 30, sample_regions},
            {"spectra", 24, spectra},
            {"distances", 16, distances},
            {"normalize_groups", 24, normalize_groups},
            {"recurrence", 40, recur}};
}

} // namespace tl::selftest

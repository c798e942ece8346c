// Tiled attention with an online softmax: only a strip of scores ever exists.
// The query heads that share a key head are stacked as rows, so that keys are packed once for all.
#include "kernels/attention/blocks.h"
#include "kernels/rows/row_math.h"
#include "kernels/taper.h"

namespace tl::TL_TARGET {
namespace {

// A row is rescaled only for a score that passes its top by this much, which after the first block is rare.
constexpr float kSlack = 4;
constexpr int64_t kMaxStrips = 384 / kTileRows;
// Few queries make few tasks, so their keys are shared out too: by length alone, whatever the threads.
constexpr int64_t kKeysOfTask = kKeyBlock;

struct Attention {
    const tl_attention_plan &plan;
    tl_address out, query, mask;
    const HeadBlocks &all_keys, &all_values;
    int64_t group = plan.heads / plan.key_heads, rows = group * plan.queries;
    int64_t query_stride = whole_vectors(plan.depth), sums_stride = whole_panels(plan.value_depth);

    struct Row {
        int64_t head, position;
        float top;           // a score within kSlack of the largest so far
        float total[kLanes]; // lanes that add up to the sum of exp(score - top)
    };

    int64_t visible_keys(int64_t position) const {
        return plan.causal ? larger(0, smaller(plan.keys, position + plan.causal_offset + 1)) : plan.keys;
    }

    // Calls body(masked), where masked(scores, index, lanes) is a vector of a row's scores under its mask.
    template <class Body>
    TL_LAMBDA void with_mask(const Row &row, int64_t batch, int64_t first_key, const Body &body) const {
        if (!mask) return body([](Floats scores, int64_t, int64_t) TL_LAMBDA { return scores; });
        const tl_address entries = locate(plan.mask, mask, batch, row.head, row.position);
        if (plan.mask.dtype == TL_BOOL)
            return body(
                [kept = at<uint8_t>(entries) + first_key](Floats scores, int64_t i, int64_t lanes)
                    TL_LAMBDA { return load_some(kept + i, lanes) != 0 ? scores : splat(-kInfinity); });
        with_float_type(plan.mask.dtype, [&](auto *type) TL_LAMBDA {
            const auto *added = as(type, entries) + first_key;
            const Floats filling = splat(plan.mask_fills ? -1e30f : kNaN);
            body([=](Floats scores, int64_t i, int64_t lanes) TL_LAMBDA {
                const Floats entry = load_some(added + i, lanes);
                return entry <= filling ? entry : scores + entry;
            });
        });
    }

    // Masks a row of scores, and rescales the sums so far to the new maximum.
    void raise_top(Row &row, int64_t batch, int64_t first_key, int64_t count, float *scores, float *sums,
                   bool has_sums) const {
        const int64_t visible = larger(0, smaller(count, visible_keys(row.position) - first_key));
        const int64_t whole = visible / kLanes * kLanes;
        Floats tops;
        with_mask(row, batch, first_key, [&](const auto &masked) TL_LAMBDA {
            tops = maxima_of(whole, [=, changes = mask != 0](int64_t i) TL_LAMBDA {
                const Floats x = masked(load(scores + i), i, kLanes);
                if (changes) store(scores + i, x);
                return x;
            });
            if (whole == visible) return;
            const Floats last = first_lanes(masked(load(scores + whole), whole, visible - whole),
                                            visible - whole, -kInfinity);
            store(scores + whole, last);
            tops = at_least(tops, last);
        });
        for (int64_t i = whole_vectors(visible); i < count; i += kLanes) store(scores + i, splat(-kInfinity));
        if (!any(tops > row.top + kSlack)) return;
        const float top = max_lane(tops);
        if (has_sums) {
            const Floats decay = exp_nonpositive<0>(splat(row.top - top));
            for (int64_t i = 0; i < sums_stride; i += kLanes) store(sums + i, load(sums + i) * decay);
            store(row.total, load(row.total) * decay);
        }
        row.top = top;
    }

    TL_INLINE void exponentiate(Row &row, float *scores, int64_t count) {
        store(row.total,
              load(row.total) + exponentiate_row<0>(scores, count, row.top == -kInfinity ? 0 : row.top));
    }

    void read_query(const Row &row, int64_t batch, float *to) const {
        const tl_address from = locate(plan.query, query, batch, row.head, row.position);
        with_float_type(plan.query.dtype, [&](auto *type) TL_LAMBDA {
            for_each_vector(plan.depth, [=, scale = plan.scale](int64_t i, int64_t lanes) TL_LAMBDA {
                store(to + i, load_some(as(type, from) + i, lanes) * scale);
            });
        });
    }

    // A head's rows lie far apart, where no hardware prefetcher looks.
    TL_INLINE void prefetch_row(const tl_heads &layout, tl_address base, int64_t batch, const Row &row,
                                int64_t length) {
        const tl_address start = locate(layout, base, batch, row.head, row.position);
        for (int64_t line = 0; line < length * size_of(layout.dtype); line += 64)
            __builtin_prefetch(at<char>(start + line));
    }

    // Calls finish(row, sums) for each row in turn, once it has met the keys of the span.
    template <class Finish>
    void run(int64_t batch, int64_t key_head, int64_t first_row, int64_t count, Span span,
             const Finish &finish) const {
        const int64_t block = smaller(kKeyBlock, whole_panels(plan.keys)), scores_stride = block + 16;
        Scratch<Row> state(count);
        const int64_t start = span.start;
        const int64_t last_key =
            within(start, visible_keys((first_row + count - 1) / group), start + span.count);
        const bool has_many_blocks = last_key - start > block;
        // With one block of keys, a strip is done with before the next begins, and all share their room.
        const int64_t held = has_many_blocks ? count : kTileRows;
        Scratch<float> all_queries(held * query_stride), all_sums(held * sums_stride),
            scores(kTileRows * scores_stride);
        HeadBlocks::Reader keys(all_keys, count), values(all_values, count);
        for (int64_t r = 0; r < count; r++) {
            const int64_t number = first_row + r;
            state[r] = group == 1 ? Row{key_head, number, -kInfinity, {}}
                                  : Row{key_head * group + number % group, number / group, -kInfinity, {}};
        }
        for (int64_t first = start; first == start || first < last_key; first += larger(block, 1)) {
            const int64_t size = smaller(block, last_key - first);
            const bool is_last = first + size == last_key;
            keys.move_to({batch, key_head, first}, size), values.move_to({batch, key_head, first}, size);
            for (int64_t r = 0, height; r < count; r += height) {
                height = smaller(kTileRows, count - r);
                Row *rows = state + r;
                float *queries = all_queries + (has_many_blocks ? r * query_stride : 0);
                float *sums = all_sums + (has_many_blocks ? r * sums_stride : 0);
                for (int i = 0; first == start && i < height; i++) {
                    read_query(rows[i], batch, queries + i * query_stride);
                    if (r + height + i < count)
                        prefetch_row(plan.query, query, batch, rows[height + i], plan.depth);
                }
                for (int i = 0; is_last && i < height; i++)
                    prefetch_row(plan.out, out, batch, rows[i], plan.value_depth);
                if (const int64_t seen = smaller(size, visible_keys(rows[height - 1].position) - first);
                    seen > 0) {
                    keys.multiply({queries, query_stride}, height, seen, scores, scores_stride, false);
                    for (int i = 0; i < height; i++)
                        raise_top(rows[i], batch, first, seen, scores + i * scores_stride,
                                  sums + i * sums_stride, first > start);
                    for (int i = 0; i < height; i++) exponentiate(rows[i], scores + i * scores_stride, seen);
                    values.multiply({scores, scores_stride}, height, seen, sums, sums_stride, first > start);
                }
                for (int i = 0; is_last && i < height; i++) finish(rows[i], sums + i * sums_stride);
            }
        }
    }

    // Adds up what the spans found for one row, into the first span's.
    void merge(Row *found, float *sums, int64_t spans) const {
        float top = -kInfinity;
        for (int64_t s = 0; s < spans; s++) top = found[s].top > top ? found[s].top : top;
        for (int64_t s = 0; s < spans; s++) {
            const Floats weight =
                found[s].top == top ? splat(1) : exp_nonpositive<0>(splat(found[s].top - top));
            const auto add = [&](float *to, const float *from) TL_LAMBDA {
                store(to, s ? fma(load(from), weight, load(to)) : load(from) * weight);
            };
            add(found[0].total, found[s].total);
            for (int64_t i = 0; i < plan.value_depth; i += kLanes) add(sums + i, sums + s * sums_stride + i);
        }
    }

    void run_by_spans() const {
        const int64_t units = plan.batches * plan.key_heads, spans = divide_up(plan.keys, kKeysOfTask);
        Scratch<Row> found(units * rows * spans);
        Scratch<float> sums(units * rows * spans * sums_stride);
        parallel_ranges(units * spans, kKeysOfTask * (plan.depth + plan.value_depth) / 2,
                        [&](int64_t begin, int64_t end) {
                            for (int64_t task = begin; task < end; task++) {
                                const int64_t unit = task / spans, span = task % spans;
                                int64_t place = unit * rows * spans + span;
                                run(unit / plan.key_heads, unit % plan.key_heads, 0, rows,
                                    {span * kKeysOfTask, kKeysOfTask}, [&](const Row &row, const float *own) {
                                        const bool saw_a_key = sum_lanes(load(row.total)) != 0;
                                        for (int64_t i = 0; i < plan.value_depth; i += kLanes)
                                            store(sums + place * sums_stride + i,
                                                  saw_a_key ? load(own + i) : Floats{});
                                        found[place] = row, place += spans;
                                    });
                            }
                        });
        parallel_ranges(units * rows, spans * (plan.value_depth + 64), [&](int64_t begin, int64_t end) {
            for (int64_t row = begin; row < end; row++) {
                merge(found + row * spans, sums + row * spans * sums_stride, spans);
                write_row(found[row * spans], row / rows / plan.key_heads, sums + row * spans * sums_stride);
            }
        });
    }

    void write_row(const Row &row, int64_t batch, const float *sums) const {
        const tl_address to = locate(plan.out, out, batch, row.head, row.position);
        const float total = sum_lanes(load(row.total));
        const bool saw_a_key = plan.hides_nan ? total > 0 : total != 0;
        const Floats factor = splat(1 / total), fallback = splat(plan.keys ? plan.masked_row_value : 0);
        with_float_type(plan.out.dtype, [&](auto *type) TL_LAMBDA {
            for_each_vector(plan.value_depth, [=](int64_t i, int64_t lanes) TL_LAMBDA {
                store_some(as(type, to) + i, saw_a_key ? load(sums + i) * factor : fallback, lanes);
            });
        });
    }
};

} // namespace

int attention(const tl_attention_plan *plan, tl_address out, tl_address query, tl_address key,
              tl_address value, tl_address mask) {
    if (plan->batches == 0 || plan->heads == 0 || plan->queries == 0 || plan->value_depth == 0) return TL_OK;
    const HeadBlocks keys(*plan, true, key), values(*plan, false, value);
    const Attention job{*plan, out, query, mask, keys, values};
    if (has_few_queries(*plan) && plan->keys > kKeysOfTask) return job.run_by_spans(), TL_OK;
    const int64_t units = plan->batches * plan->key_heads, strips = divide_up(job.rows, kTileRows);
    const int64_t threads = thread_count();
    int64_t pieces = divide_up(strips, kMaxStrips);
    while (units * pieces < 4 * threads && units * pieces % threads != 0 && strips > 4 * pieces) pieces++;
    const int64_t cost = (job.rows / pieces + 8) * plan->keys * (plan->depth + plan->value_depth) / 8;
    const bool is_parallel = cost * units * pieces > 32768;
    // Without shorts, each task packs its keys and values anew.
    const Taper taper(units * pieces, is_parallel ? threads : 1,
                      strips / pieces / (plan->uses_shorts ? 2 : 8), cost / 32768.0);
    const auto run_task = [&](int64_t task) {
        const int64_t unit = taper.block_of(task) / pieces, piece = taper.block_of(task) % pieces;
        int64_t first_strip = strips * piece / pieces, end_strip = strips * (piece + 1) / pieces;
        taper.narrow(task, first_strip, end_strip);
        const int64_t first = first_strip * kTileRows, end = smaller(job.rows, end_strip * kTileRows);
        const int64_t batch = unit / plan->key_heads;
        job.run(batch, unit % plan->key_heads, first, end - first, {0, plan->keys},
                [&](const Attention::Row &row, const float *sums) { job.write_row(row, batch, sums); });
    };
    if (is_parallel) parallel_for(taper.count(), run_task);
    else
        for (int64_t task = 0; task < units * pieces; task++) run_task(task);
    return TL_OK;
}

} // namespace tl::TL_TARGET

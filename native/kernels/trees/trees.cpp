// Decision trees. Several walks go down in step and without branches, so that their loads overlap.
#include "kernels/common.h"

namespace tl::TL_TARGET {
namespace {

constexpr int kWalks = 8;
constexpr int64_t kBlockBytes = 32 << 10, kCostOfWalk = 64;

template <class T> struct TreeNode {
    T threshold;
    int32_t column, next[2];
};

template <class T> TL_INLINE void walk_down(tl_address nodes, const T *const *rows, int32_t *places) {
    int64_t at_node[kWalks], all;
#pragma GCC unroll 8
    for (int i = 0; i < kWalks; i++) at_node[i] = places[i];
    do {
        all = -1;
#pragma GCC unroll 8
        for (int i = 0; i < kWalks; i++) {
            const TreeNode<T> &node = *at<TreeNode<T>>(nodes + at_node[i]);
            all &= at_node[i] = node.next[rows[i][node.column] <= node.threshold];
        }
    } while (all >= 0);
#pragma GCC unroll 8
    for (int i = 0; i < kWalks; i++) places[i] = static_cast<int32_t>(at_node[i]);
}

// One tree serves all the rows before the next is read. Each row gets its votes in the order of the trees.
template <class T, class Vote>
void collect_votes(const tl_tree_scores_plan &plan, const T *block, int64_t count, double *scores,
                   const Vote &vote) {
    int64_t tree = 0, row = 0;
    for (int64_t left = plan.trees * count; left > 0; left -= kWalks) {
        const T *rows[kWalks];
        double *totals[kWalks];
        int32_t places[kWalks];
        for (int i = 0; i < kWalks; i++) {
            rows[i] = block + row * plan.columns, totals[i] = scores + row * plan.targets;
            places[i] = plan.roots[tree];
            if (i + 1 < left && ++row == count) row = 0, tree++; // spare walks repeat the last
        }
        walk_down(address_of(plan.nodes), rows, places);
        for (int i = 0; i < smaller(kWalks, left); i++) {
            const int32_t *first = plan.first_votes + static_cast<uint32_t>(~places[i]) / sizeof(TreeNode<T>);
            for (int64_t j = first[0]; j < first[1]; j++)
                vote(totals[i][plan.vote_targets[j]], plan.vote_weights[j]);
        }
    }
}

template <class T> void score_rows(const tl_tree_scores_plan &plan, T *out, const T *in, int64_t rows) {
    const int64_t row_bytes = plan.columns * sizeof(T) + plan.targets * sizeof(double);
    const int64_t block_rows = smaller(rows, round_up(kBlockBytes / row_bytes + 1, kWalks));
    const Scratch<T> block(block_rows * plan.columns);
    const Scratch<double> scores(block_rows * plan.targets);
    const bool sums = plan.reduction == TL_VOTES_SUM;
    const double sign = plan.reduction == TL_VOTES_MIN ? 1 : -1;
    for (int64_t first = 0; first < rows; first += block_rows) {
        const int64_t count = smaller(block_rows, rows - first), size = count * plan.targets;
        for (int64_t row = 0; row < count; row++) {
            const T *from = in + (first + row) * plan.row_stride;
            T *to = block + row * plan.columns;
            __builtin_memcpy(to, from, plan.features * sizeof(T));
            for (int64_t i = plan.features; i < plan.columns; i++) to[i] = -from[i - plan.features];
        }
        for (int64_t i = 0; i < size; i++) scores[i] = sums ? 0 : kNaN;
        if (sums) collect_votes<T>(plan, block, count, scores, [](double &sum, double x) { sum += x; });
        else
            collect_votes<T>(plan, block, count, scores,
                             [=](double &best, double x) { best = best * sign <= x * sign ? best : x; });
        T *to = out + first * plan.targets;
        for (int64_t i = 0; i < size; i++)
            to[i] = sums || scores[i] == scores[i] ? static_cast<T>(scores[i]) : 0;
    }
}

} // namespace

int tree_scores(const tl_tree_scores_plan *plan, const tl_address *operands) {
    parallel_ranges(plan->rows, plan->trees * kCostOfWalk + plan->columns, [&](int64_t begin, int64_t end) {
        const auto score = [&](auto *type) {
            score_rows(*plan, as(type, operands[0]) + begin * plan->targets,
                       as(type, operands[1]) + begin * plan->row_stride, end - begin);
        };
        if (plan->dtype == TL_FLOAT64) score(static_cast<double *>(nullptr));
        else score(static_cast<float *>(nullptr));
    });
    return TL_OK;
}

} // namespace tl::TL_TARGET

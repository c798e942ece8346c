#include "selftest/trial.h"

namespace tl::selftest {
namespace {

template <class T> struct Node {
    T threshold;
    int32_t column, next[2];
};

template <class T> void trees_of(Trial &t, int dtype) {
    const int64_t rows = t.size(700), features = t.size(60), stride = features + t.between(0, 2);
    const int64_t columns = features * t.between(1, 2), trees = t.size(50), targets = t.between(1, 5);
    const int64_t leaves = t.size(100), branches = t.between(0, 100), size = sizeof(Node<T>);
    Node<T> *const nodes = at<Node<T>>(t.buffer((leaves + branches) * size)) + leaves;
    const auto node_after = [&](int64_t node) {
        const bool is_leaf = node + 1 == branches || t.one_in(4);
        return static_cast<int32_t>(size *
                                    (is_leaf ? -t.between(1, leaves) : t.between(node + 1, branches - 1)));
    };
    for (int64_t i = 0; i < branches; i++)
        nodes[i] = {static_cast<T>(t.between(-2, 2)),
                    static_cast<int32_t>(t.between(0, columns - 1)),
                    {node_after(i), node_after(i)}};
    std::vector<int32_t> roots, first_votes{0}, vote_targets;
    std::vector<double> weights;
    for (int64_t i = 1; i <= leaves; i++) {
        const auto itself = static_cast<int32_t>(-i * size);
        nodes[-i] = {0, 0, {itself, itself}};
        for (int64_t votes = t.between(0, 3); votes > 0; votes--)
            vote_targets.push_back(t.between(0, targets - 1)), weights.push_back(t.between(-9, 9));
        first_votes.push_back(weights.size());
    }
    for (int64_t i = 0; i < trees; i++) roots.push_back(node_after(-1));
    const int reduction = t.pick({TL_VOTES_SUM, TL_VOTES_SUM, TL_VOTES_MIN, TL_VOTES_MAX});
    const tl_tree_scores_plan plan{
        dtype,         reduction, rows,  stride,       features,           columns,
        trees,         targets,   nodes, roots.data(), first_votes.data(), vote_targets.data(),
        weights.data()};
    const tl_address operands[] = {t.output(dtype, rows * targets),
                                   t.input(dtype, (rows - 1) * stride + features, Values::kNonFinite)};
    t.succeeds(tl_tree_scores(&plan, operands));

    const int64_t row = t.between(0, rows - 1), target = t.between(0, targets - 1);
    double want = 0;
    bool is_first = true;
    for (int64_t place : roots) {
        while (place >= 0) {
            const Node<T> &node = nodes[place / size];
            const double x = read_value(dtype, operands[1], row * stride + node.column % features);
            place = node.next[(node.column < features ? x : -x) <= node.threshold];
        }
        for (int64_t j = first_votes[-place / size - 1]; j < first_votes[-place / size]; j++) {
            if (vote_targets[j] != target) continue;
            if (reduction == TL_VOTES_SUM) want += weights[j];
            else if (is_first || (weights[j] < want) == (reduction == TL_VOTES_MIN)) want = weights[j];
            is_first = false;
        }
    }
    t.expect(read_value(dtype, operands[0], row * targets + target) == want, "a plain walk agrees");
}

void tree_scores(Trial &t) { t.one_in(3) ? trees_of<double>(t, TL_FLOAT64) : trees_of<float>(t, TL_FLOAT32); }

} // namespace

std::vector<Group> trees_groups() { return {{"tree_scores", 60, tree_scores}}; }

} // namespace tl::selftest

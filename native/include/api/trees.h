/* Ensembles of decision trees. */

typedef enum { TL_VOTES_SUM, TL_VOTES_MIN, TL_VOTES_MAX } tl_vote_reduction;

/* A node is a threshold of `dtype`, then three int32: a column, and the next node if `x[column] <= threshold`
   is false and if it is true. It is padded to the threshold's alignment. Nodes are named by their offset in
   bytes from `nodes`. Leaf i is the node i + 1 places before that address, and leads to itself.
   Columns from `features` on are the negatives of those before. */
typedef struct {
    int dtype, reduction; /* float32 or float64 */
    int64_t rows, row_stride, features, columns, trees, targets;
    const void *nodes;
    const int32_t *roots;
    const int32_t *first_votes; /* of each leaf, and then the number of votes */
    const int32_t *vote_targets;
    const double *vote_weights;
} tl_tree_scores_plan;

/* Operands: scores [rows][targets], input. A target that gets no vote scores 0. */
int tl_tree_scores(const tl_tree_scores_plan *plan, const tl_address *operands);

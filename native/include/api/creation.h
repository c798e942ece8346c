/* Kernels that make tensors: random numbers, sequences and concatenations. */

/* A PCG64 generator. 128-bit numbers have their low word first. */
typedef struct {
    uint64_t state[2], increment[2];
    uint64_t has_spare, spare; /* the unused upper half of a word */
} tl_stream;

typedef enum { TL_UNIFORM, TL_NORMAL, TL_INTEGERS, TL_PERMUTATION, TL_BERNOULLI } tl_distribution;

typedef struct {
    int distribution, dtype;
    int64_t count;
    double a, b; /* uniform: the range. normal: the mean and the deviation. bernoulli: `a` is the chance */
    uint64_t low, span; /* integers: from `low` to `low + span` inclusive */
    int source_dtype;   /* integers: that of `low`, int64 or uint64. bernoulli: that of the chances */
} tl_draw_plan;

/* Operands: a dense result, a tl_stream, and optionally a dense tensor of chances. If a chance lies outside
   [0, 1], nothing is drawn and the status is TL_INDEX_OUT_OF_RANGE. Normal numbers have float32's precision.
   A permutation is int64. */
int tl_draw(const tl_draw_plan *plan, const tl_address *operands);

/* Element i is i * step + first, computed in int64 or in float64, where the final element is `last`. */
typedef struct {
    int dtype, is_whole;
    int64_t count, whole_first, whole_step;
    double first, step, last;
} tl_sequence_plan;

int tl_sequence(const tl_sequence_plan *plan, const tl_address *operands);

/* Copies operand i + 1 to `offsets[i]` bytes into the result. */
typedef struct {
    int64_t count;
    const tl_loop *loops[TL_MAX_OPERANDS];
    int64_t offsets[TL_MAX_OPERANDS];
} tl_join_plan;

int tl_join(const tl_join_plan *plan, const tl_address *operands);

/* The native interface. Bare declarations only, because this file is also cffi's cdef: C and C++
 * code includes tensorlib.h. Callers validate everything; kernels trust their plans.
 * Strides are in bytes. An address of 0 means "absent". */

typedef uintptr_t tl_address;

typedef enum {
    TL_OK,
    TL_OUT_OF_MEMORY,
    TL_INDEX_OUT_OF_RANGE,
    TL_DIVISION_BY_ZERO,
    TL_NOT_AS_EXPECTED
} tl_status;

typedef enum {
    TL_BOOL,
    TL_UINT8,
    TL_INT8,
    TL_INT16,
    TL_INT32,
    TL_INT64,
    TL_UINT16,
    TL_UINT32,
    TL_UINT64,
    TL_FLOAT16,
    TL_BFLOAT16,
    TL_FLOAT32,
    TL_FLOAT64
} tl_dtype;

#define TL_MAX_RANK 32
#define TL_MAX_OPERANDS 12
#define TL_MAX_REGISTERS 48

/* ---- Runtime */

/* Compiled targets, best first; NULL past the last. */
const char *tl_target_name(int index);
int tl_target_is_supported(int index);
/* Must precede every kernel call. Packed weights belong to the target that packed them. */
void tl_select_target(int index);
/* Whether this CPU, on this target, multiplies 16-bit integers faster than float32. */
int tl_has_fast_shorts(void);
/* Whether products of two half operands may sum in half. It stays off on a target that lacks it. */
int tl_has_half_accumulation(void);
int tl_get_half_accumulation(void);
void tl_set_half_accumulation(int enabled);
int tl_get_threads(void);
void tl_set_threads(int count);
/* Gives the calling thread a count of its own, or with 0 none, and returns the one that it had. */
int tl_swap_own_threads(int count);

/* While one is set, the calling thread runs each job's tasks by itself, and adds up their times. */
typedef struct {
    int64_t jobs, tasks;
    double seconds;        /* on this thread */
    double shared_seconds; /* had each task gone to the first free one of the job's threads */
} tl_rehearsal;

void tl_set_rehearsal(tl_rehearsal *totals);

/* 64-byte aligned; 0 when memory runs out. */
tl_address tl_allocate(size_t bytes);
void tl_release(tl_address address);
size_t tl_allocated_bytes(tl_address address);
void tl_trim_pool(void);

/* ---- Elementwise */

/* A loop nest of rank 2 or more. Operand 0 is the output. */
typedef struct {
    int32_t rank;
    int32_t operands;
    const int64_t *shape;
    const int64_t *strides; /* [operand][dimension] */
    int32_t dtypes[TL_MAX_OPERANDS];
} tl_loop;

/* Copies, converting between any two dtypes. */
int tl_copy(const tl_loop *loop, tl_address out, tl_address in);

/* The elementwise functions, by code; NULL past the last. */
const char *tl_function_name(int code);
int tl_function_arity(int code);

typedef struct {
    int32_t function;
    int32_t result;
    int32_t arguments[3];
} tl_instruction;

/* A float32 register program. The first registers hold the inputs, the next the constants, and the
 * last instruction's result is stored. */
typedef struct {
    tl_loop loop;
    int32_t constant_count;
    int32_t register_count;
    int32_t length;
    const float *constants;
    const tl_instruction *code;
} tl_map_plan;

int tl_map(const tl_map_plan *plan, const tl_address *operands);

// clang-format off
typedef enum {
    TL_ADD, TL_SUB, TL_MUL, TL_NEG, TL_ABS, TL_MINIMUM, TL_MAXIMUM, TL_BITWISE_AND, TL_BITWISE_OR,
    TL_BITWISE_XOR, TL_EQ, TL_NE, TL_LT, TL_LE, TL_GT, TL_GE, TL_LOGICAL_NOT, TL_LOGICAL_AND, TL_LOGICAL_OR,
    TL_LOGICAL_XOR, TL_DIV, TL_FLOOR_DIVIDE, TL_FMOD, TL_REMAINDER, TL_WHERE
} tl_integer_function;
// clang-format on

/* The inputs share a dtype: bool, uint8, int32 or int64. A condition is a byte, and the output is dense. */
typedef struct {
    tl_loop loop;
    int32_t function;
} tl_integer_map_plan;

int tl_map_integers(const tl_integer_map_plan *plan, const tl_address *operands);

/* out[o, i, :] = in[o, indices[i], :] on contiguous data, with int64 indices. */
int tl_gather(tl_address out, tl_address in, tl_address indices, int64_t outer, int64_t length, int64_t count,
              int64_t item_bytes, int allow_negative);

/* ---- Reductions and rows, on contiguous float16 or float32 data */

typedef enum { TL_SUM, TL_SUM_ABS, TL_SUM_SQUARES, TL_PRODUCT, TL_MIN, TL_MAX } tl_reduction;

/* Reduces the middle axis of [outer, length, inner], divides, and optionally takes the root. */
typedef struct {
    int32_t reduction, in_dtype, out_dtype, take_root;
    int64_t outer, length, inner;
    double divisor;
} tl_reduce_plan;

int tl_reduce(const tl_reduce_plan *plan, tl_address out, tl_address in);
/* For TL_MIN or TL_MAX over 1 to 2^30 floats or int64s: the position of the first extreme, or of a NaN. */
int tl_find_extreme(const tl_reduce_plan *plan, tl_address out, tl_address in);
int tl_min_max(int dtype, int64_t count, tl_address in, tl_address low, tl_address high);

typedef enum { TL_SOFTMAX, TL_LOG_SOFTMAX, TL_LAYER_NORM, TL_RMS_NORM } tl_row_function;

typedef struct {
    int32_t function, in_dtype, out_dtype, weight_dtype, bias_dtype;
    int64_t rows, length;
    float epsilon;
    int64_t inner_sizes[2], in_strides[3]; /* the input's rows form three dimensions, strided in bytes */
} tl_rows_plan;

int tl_normalize_rows(const tl_rows_plan *plan, tl_address out, tl_address in, tl_address weight,
                      tl_address bias);

/* Rotates pairs within rows. The loop runs over rows; its operands are out, x, cos and sin, and the
 * last two hold `rotated` values a row. Values past `rotated` are copied. */
typedef struct {
    tl_loop loop;
    int64_t length, rotated;
    int32_t interleaved;
} tl_rotary_plan;

int tl_rotary(const tl_rotary_plan *plan, tl_address out, tl_address x, tl_address cos, tl_address sin);

int tl_dynamic_quantize(int dtype, int64_t count, tl_address in, tl_address out, tl_address scale,
                        tl_address zero_point);

/* ---- Products */

/* out = clamp(function(sum * scale + bias + residual, argument)), rounded once. scale and bias hold
 * a value per column; the residual is laid out like the output. */
typedef struct {
    int32_t out_dtype, scale_dtype, bias_dtype, residual_dtype;
    int32_t function; /* an elementwise function's code, or -1 */
    float argument, low, high;
    int32_t has_one_scale; /* for all columns */
} tl_epilogue;

typedef enum { TL_STRIDED, TL_PACKED, TL_PACKED_NIBBLES, TL_PACKED_SHORTS, TL_SCALED_NIBBLES } tl_storage;

/* out[batch][m, n] = a[batch][m, k] b[batch][k, n]. The loop runs over batches, with operands out,
 * a and b. The output is contiguous. */
typedef struct {
    tl_loop batches;
    int64_t m, n, k;
    int64_t a_row_stride, a_column_stride, b_row_stride, b_column_stride;
    int32_t b_storage;
    int64_t block_size; /* of nibbles */
    int32_t has_zero_points;
    tl_epilogue epilogue;
} tl_gemm_plan;

int tl_gemm(const tl_gemm_plan *plan, tl_address out, tl_address a, tl_address b, tl_address scale,
            tl_address bias, tl_address residual);

/* Packs the [k, n] matrix b, of float16, float32, int8 or uint8, for tl_gemm or tl_integer_gemm. */
int64_t tl_packed_bytes(int dtype, int64_t k, int64_t n);
int tl_pack(int dtype, int64_t k, int64_t n, int64_t row_stride, int64_t column_stride, tl_address out,
            tl_address b);

/* Packs 4-bit weights [n][blocks][block_size / 2], low nibble first, with float32 scales and
 * optional float32 zero points [n][blocks] (8 if absent). block_size is a multiple of 8. */
int64_t tl_packed_nibble_bytes(int64_t k, int64_t n, int64_t block_size, int has_zero_points);
int tl_pack_nibbles(int64_t k, int64_t n, int64_t block_size, tl_address out, tl_address nibbles,
                    tl_address scales, tl_address zero_points);

/* Whether weights may go on the 16-bit integer multipliers, and if not, why. */
typedef enum { TL_SUITS, TL_OUT_OF_RANGE, TL_SPARSE, TL_UNEVEN, TL_ONE_SIGNED } tl_verdict;

/* Makes TL_PACKED_SHORTS of a matrix of halves that tl_pack packed, if the verdict is TL_SUITS. It must not
 * be empty. `taps` is the size of a convolution's kernel, or else 1. */
int64_t tl_packed_short_bytes(int64_t k, int64_t n, int64_t taps);
int tl_pack_shorts(int64_t k, int64_t n, int64_t taps, tl_address out, tl_address halves, int32_t *verdict);

/* Likewise makes TL_SCALED_NIBBLES of packed nibbles, by filling this many more bytes after them. */
int64_t tl_nibble_scale_bytes(int64_t k, int64_t n);
int tl_scale_nibbles(int64_t k, int64_t n, int64_t block_size, int has_zero_points, tl_address packed,
                     int32_t *verdict);

/* (a - a_zero_point)(b - b_zero_points), exactly, for a contiguous [m, k] and packed b. The zero
 * point of a is one value of a's dtype; those of b are n values, which may lie 0 bytes apart. Unless the
 * output is int32, the sum is multiplied by the float32 at a_scale and goes through the epilogue. */
typedef struct {
    int64_t m, n, k;
    int32_t a_dtype, b_dtype;
    int32_t b_zero_dtype; /* b's own, or int32 */
    int64_t b_zero_stride;
    tl_epilogue epilogue;
} tl_integer_gemm_plan;

int tl_integer_gemm(const tl_integer_gemm_plan *plan, tl_address out, tl_address a, tl_address a_zero_point,
                    tl_address a_scale, tl_address b, tl_address b_zero_points, tl_address scale,
                    tl_address bias, tl_address residual);

/* An LSTM over [steps, batch, 4 * hidden] float32 inputs to its gates, or with no cell a GRU. All is
 * contiguous. */
typedef struct {
    const tl_gemm_plan *product; /* of the float32 hidden state, into float32 */
    int64_t steps;
    int32_t reverse;
    int32_t gate_places[4]; /* of the gates i, f, g and o, or r, z and n */
    int32_t hidden_dtype, cell_dtype, out_dtype;
    const tl_gemm_plan *candidate; /* if a GRU resets first; `product` is then of two gates */
} tl_recurrence_plan;

/* Operands: out, last hidden, last cell, projected, first hidden, first cell, weight, bias, the candidate's
 * weight, and int64 lengths. */
int tl_recurrence(const tl_recurrence_plan *plan, const tl_address *operands);

/* ---- Sliding windows, over contiguous channels-last data with three spatial dimensions */

typedef struct {
    int64_t images, channels;
    int64_t input[3], output[3], kernel[3], stride[3], dilation[3], pad_before[3], pad_after[3];
} tl_window;

typedef enum {
    TL_CONV_GEMM,      /* a packed [taps * channels / groups, filters / groups] matrix per group */
    TL_CONV_DEPTHWISE, /* float32 [group width, taps, channels]: see kernels/conv/depthwise.cpp */
    TL_CONV_WINOGRAD   /* 3x3, stride 1: 36 packed float32 [channels, filters] matrices */
} tl_conv_method;

typedef struct {
    tl_window window;
    int64_t filters, groups;
    int32_t method, in_dtype;
    int32_t weight_dtype; /* int16 for what tl_pack_shorts made */
    tl_epilogue epilogue;
} tl_conv_plan;

int tl_conv(const tl_conv_plan *plan, tl_address out, tl_address in, tl_address weight, tl_address scale,
            tl_address bias, tl_address residual);

typedef enum { TL_POOL_MAX, TL_POOL_MEAN, TL_POOL_MEAN_WITH_PADDING, TL_POOL_SUM } tl_pooling;

typedef struct {
    tl_window window;
    int32_t pooling, in_dtype, out_dtype;
} tl_pool_plan;

int tl_pool(const tl_window *window, int pooling, int in_dtype, int out_dtype, tl_address out, tl_address in);

/* ---- Attention */

/* [batch, head, position, feature], with contiguous features. In a mask, features are keys. */
typedef struct {
    int32_t dtype;
    int64_t batch_stride, head_stride, row_stride;
} tl_heads;

typedef struct {
    int64_t batches, heads, key_heads, queries, keys, depth, value_depth;
    tl_heads out, query, key, value, mask; /* a bool mask keeps where true; a float one is added */
    float scale;
    int32_t causal; /* query i sees the keys up to i + causal_offset */
    int64_t causal_offset;
    float masked_row_value; /* what a query that sees no key gives */
    int32_t uses_shorts;    /* for the blocks of keys and of values that suit them */
    int32_t mask_fills;     /* an entry of at most -1e30 takes its score's place */
    int32_t hides_nan;      /* a query whose weights are NaN counts as seeing no key */
} tl_attention_plan;

int tl_attention(const tl_attention_plan *plan, tl_address out, tl_address query, tl_address key,
                 tl_address value, tl_address mask);

/* ---- Launches and recordings */

typedef int (*tl_kernel)(const void *plan, const tl_address *operands);

/* By a function's name without "tl_"; NULL if unknown. Operands come in that function's order, outputs first.
 * Where it takes numbers, the plan is an array of them as int64. */
tl_kernel tl_find_kernel(const char *name);

typedef struct {
    tl_kernel kernel;
    const void *plan;
} tl_call;

int tl_launch(const tl_call *call, const tl_address *operands);
/* Spares a small call the array. Any further operands are absent. */
int tl_launch3(const tl_call *call, tl_address out, tl_address a, tl_address b);

typedef enum { TL_ABSOLUTE = -2, TL_ARENA = -1 } tl_base;

typedef struct {
    int64_t base; /* a tl_base, or the number of an address that each run is given */
    tl_address offset;
} tl_place;

typedef struct {
    const tl_call *call;
    int32_t first_place, count;
} tl_command;

typedef struct {
    int64_t count, arena_bytes;
    const tl_command *commands;
    const tl_place *places;
} tl_recording;

typedef enum { TL_REPEAT_FAILED = -1, TL_REPEAT_DONE = 0 } tl_outcome;

/* These two run a brief recording, in an arena of their own. */
int tl_repeat(const tl_recording *recording, const tl_address *given);
int tl_repeat_on_pointers(const tl_recording *recording, void *const *given);
/* Runs from command `first` on. Before long it may return the number of the next, in place of an outcome. */
int tl_repeat_some(const tl_recording *recording, const tl_address *given, tl_address arena, int first);

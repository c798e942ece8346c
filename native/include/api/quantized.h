/* Layers that read and write 8-bit activations. Images are contiguous and channels-last. */

/* Operands: out, the int64 that gets its size, 8-bit weights [filters][depth], and their int32 zero points
 * [filters]. The depth runs over taps, and within each over channels. With no `out`, the size is a bound. */
typedef struct {
    int64_t filters, groups, depth;
    int32_t dtype, is_depthwise;
} tl_pack_quantized_plan;

int tl_pack_quantized(const tl_pack_quantized_plan *plan, const tl_address *operands);

/* Operands: out, in, packed weights, and optionally a bias [filters], float32 scales, and one zero point
 * each for `in` and `out`. An int32 bias is added before the scale, and a float32 one after it. An int32
 * output takes no scale; an 8-bit one is rounded to even, moved by its zero point and held within bounds. */
typedef struct {
    tl_window window;
    int64_t filters, groups;
    int32_t is_depthwise, in_dtype, out_dtype, bias_dtype, has_one_scale;
    int32_t low, high;
} tl_quantized_conv_plan;

int tl_quantized_conv(const tl_quantized_conv_plan *plan, const tl_address *operands);

/* An 8-bit level q stands for (q - zero) * scale. A result is held between the levels low and high. */
typedef struct {
    int32_t dtype, zero, low, high;
    float scale;
} tl_levels;

/* Operands: out and in. Takes the maximum of the levels, or a mean of what they stand for. */
typedef struct {
    tl_window window;
    int32_t pooling;
    tl_levels out, in;
} tl_quantized_pool_plan;

int tl_quantized_pool(const tl_quantized_pool_plan *plan, const tl_address *operands);

/* TL_ADD or TL_MUL. Operands: out, a and b, all contiguous along the loop's last dimension. */
typedef struct {
    tl_loop loop;
    int32_t function;
    tl_levels levels[3];
} tl_quantized_binary_plan;

int tl_quantized_binary(const tl_quantized_binary_plan *plan, const tl_address *operands);

/* Operands: out, in, and a table of 256 bytes whose first is for the lowest level of the input's dtype. */
typedef struct {
    int64_t count;
    int32_t in_dtype;
} tl_quantized_lookup_plan;

int tl_quantized_lookup(const tl_quantized_lookup_plan *plan, const tl_address *operands);

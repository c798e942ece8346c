// The one way from Python to a kernel, and recordings, which are lists of such launches.
#include <chrono>
#include <cstring>

#include "runtime/kernel_table.h"
#include "runtime/thread_pool.h"

namespace {

// Python gets to see a Ctrl-C this often.
constexpr std::chrono::milliseconds kPauseAfter{50};

#define TL_ADAPT(name, Plan, expression)                                                                     \
    {#name, [](const void *untyped, [[maybe_unused]] const tl_address *x) -> int {                           \
         [[maybe_unused]] const Plan *p = static_cast<const Plan *>(untyped);                                \
         return expression;                                                                                  \
     }},
#define TL_PLANNED(name) TL_ADAPT(name, tl_##name##_plan, tl_##name(p, x))

// clang-format off
constexpr struct {
    const char *name;
    tl_kernel kernel;
} kKernels[] = {
    TL_FOR_EACH_PLANNED_KERNEL(TL_PLANNED)
    TL_PLANNED(map)
    TL_ADAPT(map_integers, tl_integer_map_plan, tl_map_integers(p, x))
    TL_ADAPT(nothing, void, TL_OK)
    TL_ADAPT(expect, int64_t, std::memcmp(tl::at<char>(x[0]), tl::at<char>(x[1]), *p) ? TL_NOT_AS_EXPECTED : TL_OK)
    TL_ADAPT(copy, tl_loop, tl_copy(p, x[0], x[1]))
    TL_ADAPT(gather, int64_t, tl_gather(x[0], x[1], x[2], p[0], p[1], p[2], p[3], p[4]))
    TL_ADAPT(reduce, tl_reduce_plan, tl_reduce(p, x[0], x[1]))
    TL_ADAPT(find_extreme, tl_reduce_plan, tl_find_extreme(p, x[0], x[1]))
    TL_ADAPT(min_max, int64_t, tl_min_max(p[0], p[1], x[1], x[0], x[0] + tl::size_of(p[0])))
    TL_ADAPT(normalize_rows, tl_rows_plan, tl_normalize_rows(p, x[0], x[1], x[2], x[3]))
    TL_ADAPT(rotary, tl_rotary_plan, tl_rotary(p, x[0], x[1], x[2], x[3]))
    TL_ADAPT(dynamic_quantize, int64_t, tl_dynamic_quantize(p[0], p[1], x[3], x[0], x[1], x[2]))
    TL_ADAPT(gemm, tl_gemm_plan, tl_gemm(p, x[0], x[1], x[2], x[3], x[4], x[5]))
    TL_ADAPT(pack, int64_t, tl_pack(p[0], p[1], p[2], p[3], p[4], x[0], x[1]))
    TL_ADAPT(integer_gemm, tl_integer_gemm_plan,
             tl_integer_gemm(p, x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7], x[8]))
    TL_ADAPT(conv, tl_conv_plan, tl_conv(p, x[0], x[1], x[2], x[3], x[4], x[5]))
    TL_ADAPT(pool, tl_pool_plan, tl_pool(&p->window, p->pooling, p->in_dtype, p->out_dtype, x[0], x[1]))
    TL_ADAPT(attention, tl_attention_plan, tl_attention(p, x[0], x[1], x[2], x[3], x[4]))
};
// clang-format on

int run_commands(const tl_recording &recording, const tl_address *given, tl_address arena, int64_t first,
                 bool pauses) {
    using Clock = std::chrono::steady_clock;
    const tl::Caller caller;
    const auto deadline = pauses ? Clock::now() + kPauseAfter : Clock::time_point{};
    for (int64_t i = first; i < recording.count; i++) {
        if (pauses && i > first && Clock::now() > deadline) return static_cast<int>(i);
        const tl_command &command = recording.commands[i];
        tl_address operands[TL_MAX_OPERANDS] = {};
        for (int j = 0; j < command.count; j++) {
            const tl_place place = recording.places[command.first_place + j];
            operands[j] = place.offset + (place.base >= 0          ? given[place.base]
                                          : place.base == TL_ARENA ? arena
                                                                   : 0);
        }
        if (tl_launch(command.call, operands) != TL_OK) return TL_REPEAT_FAILED;
    }
    return TL_REPEAT_DONE;
}

} // namespace

tl_kernel tl_find_kernel(const char *name) {
    for (const auto &each : kKernels)
        if (std::strcmp(each.name, name) == 0) return each.kernel;
    return nullptr;
}

int tl_launch(const tl_call *call, const tl_address *operands) { return call->kernel(call->plan, operands); }

int tl_launch3(const tl_call *call, tl_address out, tl_address a, tl_address b) {
    const tl_address operands[TL_MAX_OPERANDS] = {out, a, b};
    return tl_launch(call, operands);
}

int tl_repeat(const tl_recording *recording, const tl_address *given) {
    const tl_address arena = tl_allocate(recording->arena_bytes);
    if (!arena) return TL_REPEAT_FAILED;
    const int outcome = run_commands(*recording, given, arena, 0, false);
    tl_release(arena);
    return outcome;
}

int tl_repeat_on_pointers(const tl_recording *recording, void *const *given) {
    return tl_repeat(recording, reinterpret_cast<const tl_address *>(given));
}

int tl_repeat_some(const tl_recording *recording, const tl_address *given, tl_address arena, int first) {
    return run_commands(*recording, given, arena, first, true);
}

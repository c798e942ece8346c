// The one way from Python to a kernel, and recordings, which are lists of such launches.
#include <chrono>
#include <cstring>

#include "runtime/scalars.h"
#include "runtime/thread_pool.h"

namespace {

// Python gets to see a Ctrl-C this often.
constexpr std::chrono::milliseconds kPauseAfter{50};

template <class Plan> const Plan *plan_of(const tl_call *call) {
    return static_cast<const Plan *>(call->plan);
}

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

int tl_launch(const tl_call *call, const tl_address *x) {
    const int64_t *const n = plan_of<int64_t>(call);
    switch (call->kernel) {
    case TL_EXPECT:
        return std::memcmp(tl::at<char>(x[0]), tl::at<char>(x[1]), n[0]) ? TL_NOT_AS_EXPECTED : TL_OK;
    case TL_COPY: return tl_copy(plan_of<tl_loop>(call), x[0], x[1]);
    case TL_MAP: return tl_map(plan_of<tl_map_plan>(call), x);
    case TL_MAP_INTEGERS: return tl_map_integers(plan_of<tl_integer_map_plan>(call), x);
    case TL_GATHER: return tl_gather(x[0], x[1], x[2], n[0], n[1], n[2], n[3], n[4]);
    case TL_REDUCE: return tl_reduce(plan_of<tl_reduce_plan>(call), x[0], x[1]);
    case TL_FIND_EXTREME: return tl_find_extreme(plan_of<tl_reduce_plan>(call), x[0], x[1]);
    case TL_MIN_MAX: return tl_min_max(n[0], n[1], x[1], x[0], x[0] + tl::size_of(n[0]));
    case TL_NORMALIZE_ROWS: return tl_normalize_rows(plan_of<tl_rows_plan>(call), x[0], x[1], x[2], x[3]);
    case TL_ROTARY: return tl_rotary(plan_of<tl_rotary_plan>(call), x[0], x[1], x[2], x[3]);
    case TL_DYNAMIC_QUANTIZE: return tl_dynamic_quantize(n[0], n[1], x[3], x[0], x[1], x[2]);
    case TL_GEMM: return tl_gemm(plan_of<tl_gemm_plan>(call), x[0], x[1], x[2], x[3], x[4], x[5]);
    case TL_PACK: return tl_pack(n[0], n[1], n[2], n[3], n[4], x[0], x[1]);
    case TL_INTEGER_GEMM:
        return tl_integer_gemm(plan_of<tl_integer_gemm_plan>(call), x[0], x[1], x[2], x[3], x[4], x[5], x[6],
                               x[7], x[8]);
    case TL_RECURRENCE:
        return tl_recurrence(plan_of<tl_recurrence_plan>(call), x[0], x[1], x[2], x[3], x[4], x[5], x[6],
                             x[7]);
    case TL_CONV: return tl_conv(plan_of<tl_conv_plan>(call), x[0], x[1], x[2], x[3], x[4], x[5]);
    case TL_POOL: {
        const tl_pool_plan &plan = *plan_of<tl_pool_plan>(call);
        return tl_pool(&plan.window, plan.pooling, plan.in_dtype, plan.out_dtype, x[0], x[1]);
    }
    case TL_ATTENTION: return tl_attention(plan_of<tl_attention_plan>(call), x[0], x[1], x[2], x[3], x[4]);
    case TL_PLANNED: return call->function(call->plan, x);
    default: return TL_OK;
    }
}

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

// The thread pool and the allocator, under concurrent callers and across fork.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <new>
#include <thread>

#include "runtime/thread_pool.h"
#include "selftest/trial.h"

namespace tl::selftest {
namespace {

// Takes a buffer from the pool, and checks what a recording of two parallel kernels writes to it.
bool quadruples(int64_t count, float value) {
    const tl_address buffer = tl_allocate(4 * count);
    if (!buffer || buffer % 64) return false;
    for (int64_t i = 0; i < count; i++) at<float>(buffer)[i] = value;
    const int64_t shape[] = {1, count}, strides[] = {0, 4, 0, 4, 0, 0};
    const tl_instruction multiply{function_code("mul"), 2, {0, 1, 1}};
    const tl_map_plan plan{
        {2, 3, shape, strides, {TL_FLOAT32, TL_FLOAT32, TL_FLOAT32}}, 0, 3, 1, nullptr, &multiply};
    const tl_call call{tl_find_kernel("map"), &plan};
    const float two = 2;
    const tl_place places[] = {{TL_ARENA, 0}, {0, 0},        {TL_ABSOLUTE, address_of(&two)},
                               {0, 0},        {TL_ARENA, 0}, {TL_ABSOLUTE, address_of(&two)}};
    const tl_command commands[] = {{&call, 0, 3}, {&call, 3, 3}};
    const tl_recording recording{2, 4 * count, commands, places};
    bool correct = tl_repeat(&recording, &buffer) == TL_REPEAT_DONE;
    for (int64_t i = 0; i < count; i++) correct &= at<float>(buffer)[i] == 4 * value;
    tl_release(buffer);
    return correct;
}

bool runs_each_task_once(int64_t count) {
    const Caller caller;
    std::vector<int> runs(count);
    run_tasks(
        count, [](const void *counts, int64_t task) { at<int>(address_of(counts))[task]++; }, runs.data());
    return runs == std::vector<int>(count, 1);
}

bool reports_a_failed_task() {
    try {
        run_tasks(
            16,
            [](const void *, int64_t task) {
                if (task == 11) throw std::bad_alloc();
            },
            nullptr);
    } catch (const std::bad_alloc &) {
        return true;
    }
    return false;
}

bool stress(int caller) {
    bool correct = reports_a_failed_task();
    for (int round = 0; round < 12; round++) {
        correct &= quadruples(20000 + 4001 * (round % 5), caller * 100 + round);
        for (int count = 0; count < 24; count++) correct &= runs_each_task_once(count);
        if (round % 4 == caller) tl_trim_pool(), tl_set_threads(1 + (3 * round + caller) % 11);
        tl_swap_own_threads(round < 11 && caller == 1 ? round % 7 : 0);
        if (round == 6) usleep(3000); // long enough for workers to fall asleep
    }
    return correct;
}

// Runs `meanwhile` beside three other callers.
template <class Body> void among_callers(Trial &trial, Body meanwhile) {
    std::atomic<bool> correct{true};
    std::vector<std::thread> callers;
    for (int caller = 1; caller < 4; caller++)
        callers.emplace_back([&correct, caller] {
            if (!stress(caller)) correct = false;
        });
    meanwhile();
    for (std::thread &caller : callers) caller.join();
    trial.expect(correct, "concurrent callers get their own results");
}

void threads(Trial &trial) {
    among_callers(trial, [&] { trial.expect(stress(0), "the main thread gets its own results"); });
    trial.expect(tl_allocate(SIZE_MAX) == 0, "an impossible size is refused");
}

void fork_while_busy(Trial &trial) {
    among_callers(trial, [&] {
        const pid_t child = fork();
        if (child == 0) {
            alarm(60); // a deadlock becomes a failure
            tl_set_threads(3);
            _exit(!stress(0));
        }
        int status = -1;
        trial.expect(child > 0 && waitpid(child, &status, 0) == child && status == 0,
                     "a forked child computes");
    });
}

} // namespace

std::vector<Group> runtime_groups() { return {{"threads", 4, threads}, {"fork", 4, fork_while_busy}}; }

} // namespace tl::selftest

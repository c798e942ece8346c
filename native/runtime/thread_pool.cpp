#include "runtime/thread_pool.h"

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <new>
#include <thread>

#include "runtime/lookahead.h"
#include "tensorlib.h"

namespace tl {
namespace {

constexpr int kMaxThreads = 256;
// Longer than the Python between two calls of a model, and short enough to leave an idle CPU idle.
constexpr std::chrono::microseconds kSpinTime{1000};

void relax(unsigned spins) {
    // Yielding now and then matters when there are more threads than cores. A job that arrives
    // meanwhile waits for the system call, so it must be rare.
    if (spins % 2048 == 2047) return std::this_thread::yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

class Pool {
  public:
    // False if another caller has the pool.
    bool try_run(int threads, int64_t count, TaskFunction function, const void *context) {
        if (taken_.exchange(true, std::memory_order_acquire)) return false;
        grow(threads);
        function_ = function;
        context_ = context;
        threads_ = std::min(threads, started_ + 1);
        failed_.store(false, std::memory_order_relaxed);
        for (int i = 0; i < threads_; i++) {
            shares_[i].next.store(count * i / threads_, std::memory_order_relaxed);
            shares_[i].end = count * (i + 1) / threads_;
        }
        wanted_.store(threads, std::memory_order_relaxed);
        job_.fetch_add(1);
        if (sleepers_.load() > 0) {
            std::lock_guard<std::mutex> lock(mutex_);
            wake_.notify_all();
        }
        work(0);
        // Closing the job first means that a worker who is slow to wake is never waited for.
        job_.fetch_add(1);
        for (unsigned spins = 0; inside_.load() > 0; spins++) relax(spins);
        const bool failed = failed_.load(std::memory_order_relaxed);
        taken_.store(false, std::memory_order_release);
        if (failed) throw std::bad_alloc();
        return true;
    }

  private:
    struct alignas(64) Share {
        std::atomic<int64_t> next;
        int64_t end;
    };

    void grow(int threads) {
        if (started_ + 1 >= threads) return;
        sigset_t all, previous; // workers inherit a full mask, so that signals reach the caller
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &previous);
        try {
            for (; started_ + 1 < threads; started_++) std::thread(&Pool::serve, this, started_ + 1).detach();
        } catch (const std::exception &) { // the threads that did start do the work
        }
        pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    }

    void work(int self) {
        try {
            for (int i = 0; i < threads_; i++) {
                Share &share = shares_[(self + i) % threads_];
                while (share.next.load(std::memory_order_relaxed) < share.end) {
                    const int64_t task = share.next.fetch_add(1, std::memory_order_relaxed);
                    if (task < share.end) function_(context_, task);
                }
            }
        } catch (const std::bad_alloc &) {
            failed_.store(true, std::memory_order_relaxed);
        }
    }

    uint64_t await_job(int self, uint64_t last) {
        uint64_t job;
        const auto arrived = [&] { return (job = job_.load()) != last && job % 2 == 1; };
        if (self < wanted_.load(std::memory_order_relaxed)) {
            const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
            for (unsigned spins = 1; spins % 64 || std::chrono::steady_clock::now() < deadline;) {
                if (arrived()) return job;
                if (self != 1 || !fetch_ahead()) relax(spins++);
            }
        }
        std::unique_lock<std::mutex> lock(mutex_);
        sleepers_.fetch_add(1);
        wake_.wait(lock, [&] { return (job = job_.load()) > last + 1; });
        sleepers_.fetch_sub(1);
        return job - (job % 2 == 0); // a job that is already over still restarts the spinning
    }

    void serve(int self) {
        for (uint64_t job = 0;;) {
            job = await_job(self, job);
            inside_.fetch_add(1);
            if (job_.load() == job && self < threads_) work(self);
            inside_.fetch_sub(1);
        }
    }

    alignas(64) std::atomic<uint64_t> job_{0}; // odd while a job is open
    TaskFunction function_ = nullptr;
    const void *context_ = nullptr;
    int threads_ = 1;
    std::atomic<int> wanted_{kMaxThreads};
    alignas(64) std::atomic<int> inside_{0};
    alignas(64) std::atomic<bool> taken_{false};
    std::atomic<bool> failed_{false};
    std::atomic<int> sleepers_{0};
    int started_ = 0;
    std::mutex mutex_;
    std::condition_variable wake_;
    Share shares_[kMaxThreads];
};

// Never destroyed, since detached workers outlive static destructors. A forked child has no
// workers, so it starts afresh in the same storage.
alignas(Pool) unsigned char storage[sizeof(Pool)];
Pool *const pool = new (storage) Pool;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { new (storage) Pool; });
std::atomic<int> configured_threads{1};

} // namespace

int thread_count() { return configured_threads.load(std::memory_order_relaxed); }

void run_tasks(int64_t count, TaskFunction function, const void *context) {
    const int threads = thread_count();
    if (count > 1 && threads > 1 && pool->try_run(threads, count, function, context)) return;
    for (int64_t task = 0; task < count; task++) function(context, task);
}

} // namespace tl

int tl_get_threads(void) { return tl::thread_count(); }

void tl_set_threads(int count) { tl::configured_threads = std::clamp(count, 1, tl::kMaxThreads); }

// Each worker has a mailbox. A caller posts the shares of its job to free ones, so several jobs run at once.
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
#include "runtime/rehearsal.h"
#include "tensorlib.h"

namespace tl {
namespace {

constexpr int kMaxThreads = 256;
// Longer than the Python between two calls of a model, and short enough to leave an idle CPU idle.
constexpr std::chrono::microseconds kSpinTime{1000};
constexpr auto kRelaxed = std::memory_order_relaxed;

std::atomic<int> configured_threads{1};

struct ThreadState {
    int own_threads; // in place of the configured number, unless 0
    int depth;       // of Callers
    int part;        // of the pool, for the current kernel; 0 until it asks
    bool is_counted;
    int first_worker; // of its last job, whose caches hold its data
};

thread_local ThreadState own;

int wanted_threads(const ThreadState &state) {
    return state.own_threads ? state.own_threads : configured_threads.load(kRelaxed);
}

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

struct Job;

struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
    Job *job;
};

struct Job {
    TaskFunction function;
    const void *context;
    int seats;
    std::atomic<bool> failed;
    Share shares[kMaxThreads];

    void drain(Share &share) {
        for (int64_t task; share.next.load(kRelaxed) < share.end;) {
            if ((task = share.next.fetch_add(1, kRelaxed)) >= share.end) return;
            try {
                function(context, task);
            } catch (const std::bad_alloc &) {
                failed.store(true, kRelaxed);
            }
        }
    }

    // A worker looks only at the shares 1, 2, 4... seats on: if all looked at all, the cost would be square.
    void help(Share &own_share) {
        drain(own_share);
        for (int step = 1; step < seats; step *= 2) drain(shares[(&own_share - shares + step) % seats]);
    }
};

// A mailbox is 0 when free, or else a Share's address, plus kTaken once the worker has begun.
constexpr uintptr_t kTaken = 1;

struct alignas(128) Worker {
    std::atomic<uintptr_t> mailbox{0};
    std::atomic<bool> is_asleep{false};
};

class Pool {
  public:
    alignas(128) std::atomic<int> callers{0};

    void run(ThreadState &state, int seats, int64_t count, TaskFunction function, const void *context) {
        Job job;
        job.function = function, job.context = context, job.seats = seats;
        job.failed.store(false, kRelaxed);
        for (int seat = 0; seat < seats; seat++) {
            Share &share = job.shares[seat];
            share.next.store(count * seat / seats, kRelaxed);
            share.end = count * (seat + 1) / seats, share.job = &job;
        }
        Worker *team[kMaxThreads];
        const int seated = post(state, job, team);
        // The shares that found no worker come last, and are not to wait until the others have been robbed.
        job.drain(job.shares[0]);
        for (int seat = seats - 1; seat > 0; seat--) job.drain(job.shares[seat]);
        for (int seat = 1; seat < seated; seat++) recall(*team[seat], job.shares[seat]);
        if (job.failed.load(kRelaxed)) throw std::bad_alloc();
    }

  private:
    // Returns the number of seats that are filled, the caller's included.
    int post(ThreadState &state, Job &job, Worker **team) {
        const int cores = std::max(wanted_threads(state), configured_threads.load(kRelaxed));
        const int others = std::max(callers.load(kRelaxed) - 1, 0);
        if (cores_.load(kRelaxed) != cores) cores_.store(cores, kRelaxed);
        const int usable = grown_to(others ? cores - 1 - others : wanted_threads(state) - 1);
        const int first = others ? state.first_worker : 0;
        int seated = 1;
        bool wakes = false;
        for (int i = 0; i < usable && seated < job.seats; i++) {
            const int number = (first + i) % usable;
            Worker &worker = workers_[number];
            uintptr_t free = 0;
            if (!worker.mailbox.compare_exchange_strong(free, address_of(job.shares[seated]))) continue;
            if (seated == 1) state.first_worker = number;
            team[seated++] = &worker;
            wakes |= worker.is_asleep.load() && worker.is_asleep.exchange(false);
        }
        if (wakes) {
            std::lock_guard<std::mutex> lock(mutex_);
            wake_.notify_all();
        }
        return seated;
    }

    static uintptr_t address_of(const Share &share) { return reinterpret_cast<uintptr_t>(&share); }

    // A worker who is slow to wake is never waited for.
    static void recall(Worker &worker, const Share &share) {
        uintptr_t posted = address_of(share);
        if (worker.mailbox.load() == posted && worker.mailbox.compare_exchange_strong(posted, 0)) return;
        for (unsigned spins = 0; worker.mailbox.load() == address_of(share) + kTaken; spins++) relax(spins);
    }

    // Returns how many of these workers there are. Those that did start do the work of any that could not.
    int grown_to(int workers) {
        if (started_.load() >= workers) return workers;
        std::lock_guard<std::mutex> lock(mutex_);
        sigset_t all, previous; // workers inherit a full mask, so that signals reach the caller
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &previous);
        try {
            for (; started_ < workers; started_++) std::thread(&Pool::serve, this, started_.load()).detach();
        } catch (const std::exception &) {
        }
        pthread_sigmask(SIG_SETMASK, &previous, nullptr);
        return std::min(started_.load(), workers);
    }

    // Spins until mail comes. False if none does in time, or if another caller needs this worker's core.
    bool awaits_mail(int number) {
        const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
        for (unsigned spins = 1; !workers_[number].mailbox.load(kRelaxed);) {
            if (number == 0 && fetch_ahead()) continue;
            relax(spins++);
            if (spins % 256) continue;
            const bool is_in_the_way = number + callers.load(kRelaxed) >= cores_.load(kRelaxed);
            if (is_in_the_way || std::chrono::steady_clock::now() > deadline) return false;
        }
        return true;
    }

    void sleep(Worker &self) {
        std::unique_lock<std::mutex> lock(mutex_);
        self.is_asleep.store(true);
        if (self.mailbox.load()) return self.is_asleep.store(false);
        wake_.wait(lock, [&] { return !self.is_asleep.load(); });
    }

    void serve(int number) {
        own.depth = own.part = 1;
        for (Worker &self = workers_[number];;) {
            if (!awaits_mail(number)) sleep(self);
            uintptr_t mail = self.mailbox.load(kRelaxed);
            if (!mail || !self.mailbox.compare_exchange_strong(mail, mail + kTaken)) continue;
            Share &share = *reinterpret_cast<Share *>(mail);
            share.job->help(share);
            self.mailbox.store(0, std::memory_order_release);
        }
    }

    alignas(128) std::atomic<int> cores_{1};
    std::atomic<int> started_{0};
    alignas(128) std::mutex mutex_;
    std::condition_variable wake_;
    Worker workers_[kMaxThreads];
};

// Never destroyed, since detached workers outlive static destructors. A forked child has no
// workers, so it starts afresh in the same storage.
alignas(Pool) unsigned char storage[sizeof(Pool)];
Pool *const pool = new (storage) Pool;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { new (storage) Pool; });

} // namespace

Caller::Caller() { own.depth++, own.part = 0; }

Caller::~Caller() {
    ThreadState &state = own;
    state.part = 0;
    if (--state.depth == 0 && state.is_counted)
        pool->callers.fetch_sub(1, kRelaxed), state.is_counted = false;
}

// A caller counts from its first large kernel on, so small ones touch nothing that is shared.
int thread_count() {
    ThreadState &state = own;
    if (state.part) return state.part;
    const int wanted = wanted_threads(state);
    if (!state.depth) return wanted;
    if (!state.is_counted) pool->callers.fetch_add(1, kRelaxed), state.is_counted = true;
    const int cores = std::max(wanted, configured_threads.load(kRelaxed)),
              callers = pool->callers.load(kRelaxed);
    return state.part = callers >= cores ? 1 : std::min(wanted, (cores + callers - 1) / callers);
}

void run_tasks(int64_t count, TaskFunction function, const void *context) {
    const int seats = count > 1 ? static_cast<int>(std::min<int64_t>(thread_count(), count)) : 1;
    if (seats == 1) {
        for (int64_t task = 0; task < count; task++) function(context, task);
        return;
    }
    struct InTasks { // a task's own loops stay on its thread
        ThreadState &state = own;
        const int part = state.part;
        InTasks() { state.part = 1; }
        ~InTasks() { state.part = part; }
    } scope;
    if (!rehearse(scope.part, count, function, context))
        pool->run(scope.state, seats, count, function, context);
}

} // namespace tl

int tl_get_threads(void) { return tl::wanted_threads(tl::own); }

void tl_set_threads(int count) { tl::configured_threads = std::clamp(count, 1, tl::kMaxThreads); }

int tl_swap_own_threads(int count) {
    const int before = tl::own.own_threads;
    tl::own.own_threads = std::clamp(count, 0, tl::kMaxThreads);
    return before;
}

// A capped pool of aligned buffers: fresh pages cost more than most kernels do.
#include "runtime/allocator.h"

#include <pthread.h>
#include <sys/mman.h>

#include <cstdlib>
#include <mutex>
#include <new>

#include "runtime/scalars.h"

namespace tl {
namespace {

#ifdef TL_EXACT_ALLOCATIONS
constexpr bool kPooled = false; // the sanitizer has to see each buffer's true size and lifetime
#else
constexpr bool kPooled = true;
#endif

constexpr size_t kAlignment = 64;
constexpr size_t kPoolCap = size_t{256} << 20;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kArenaBytes = size_t{2} << 20;
constexpr int kSizeClasses = 4 * 64;

struct alignas(kAlignment) Header {
    size_t bytes, requested;
    int size_class;
    Header *next_in_class;
    Header *newer, *older; // among all free buffers
};

// Four classes to each power of two, so that changing shapes reuse each other's buffers.
int size_class_of(size_t &bytes) {
    const size_t last = bytes > 256 ? bytes - 1 : 255;
    const int shift = 61 - __builtin_clzll(last);
    bytes = ((last >> shift) + 1) << shift;
    return 4 * shift + static_cast<int>((last >> shift) & 3);
}

std::mutex mutex;
Header *free_lists[kSizeClasses];
Header by_age{0, 0, 0, nullptr, &by_age, &by_age}; // a ring: .newer is the oldest buffer
size_t pooled_bytes = 0;

[[maybe_unused]] const int fork_handler =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

Header *take(Header **link) {
    Header *header = *link;
    *link = header->next_in_class;
    header->newer->older = header->older;
    header->older->newer = header->newer;
    pooled_bytes -= header->bytes;
    return header;
}

void shrink_to(size_t bytes) {
    while (pooled_bytes > bytes) {
        Header **link = &free_lists[by_age.newer->size_class];
        while (bytes > 0 && *link != by_age.newer) link = &(*link)->next_in_class;
        std::free(take(link));
    }
}

// Huge pages spare streaming kernels most TLB misses. Only pages that will be filled are asked for.
void advise_huge_pages([[maybe_unused]] tl_address start, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
    const tl_address first = (start + kHugePage - 1) & ~(kHugePage - 1);
    const tl_address last = (start + bytes) & ~(kHugePage - 1);
    if (first < last) madvise(at<void>(first), last - first, MADV_HUGEPAGE);
#endif
}

struct Arena {
    char *base = nullptr;
    size_t used = 0;
    ~Arena() { std::free(base); }
};

thread_local Arena arena;

} // namespace

void *acquire_scratch(size_t bytes) {
    Arena &own = arena;
    if (kPooled && !own.base) own.base = static_cast<char *>(std::aligned_alloc(4096, kArenaBytes));
    if (own.base && bytes < kArenaBytes - own.used) {
        void *memory = own.base + own.used;
        own.used += (bytes + kAlignment - 1) & ~(kAlignment - 1);
        return memory;
    }
    if (const tl_address address = tl_allocate(bytes)) return at<void>(address);
    throw std::bad_alloc();
}

void release_scratch(void *memory) {
    Arena &own = arena;
    const size_t offset = address_of(memory) - address_of(own.base);
    if (own.base && offset < kArenaBytes) own.used = offset;
    else tl_release(address_of(memory));
}

} // namespace tl

using namespace tl;

tl_address tl_allocate(size_t bytes) {
    if (bytes >> 60) return 0;
    size_t capacity = bytes;
    const int size_class = kPooled ? size_class_of(capacity) : 0;
    if (kPooled) {
        std::lock_guard<std::mutex> lock(mutex);
        if (free_lists[size_class]) {
            Header *header = take(&free_lists[size_class]);
            header->requested = bytes;
            return address_of(header + 1);
        }
    }
    void *memory = nullptr;
    if (posix_memalign(&memory, kAlignment, sizeof(Header) + capacity) != 0) {
        tl_trim_pool();
        if (posix_memalign(&memory, kAlignment, sizeof(Header) + capacity) != 0) return 0;
    }
    advise_huge_pages(address_of(memory), bytes);
    return address_of(new (memory) Header{capacity, bytes, size_class, nullptr, nullptr, nullptr} + 1);
}

void tl_release(tl_address address) {
    if (!address) return;
    Header *header = at<Header>(address) - 1;
    if (!kPooled || header->bytes > kPoolCap) return std::free(header);
    std::lock_guard<std::mutex> lock(mutex);
    shrink_to(kPoolCap - header->bytes);
    header->next_in_class = free_lists[header->size_class];
    free_lists[header->size_class] = header;
    header->newer = &by_age;
    header->older = by_age.older;
    by_age.older = by_age.older->newer = header;
    pooled_bytes += header->bytes;
}

size_t tl_allocated_bytes(tl_address address) { return (at<Header>(address) - 1)->requested; }

void tl_trim_pool(void) {
    std::lock_guard<std::mutex> lock(mutex);
    shrink_to(0);
}

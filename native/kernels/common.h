// What all kernels use. Kernels are compiled once per target, so they avoid the standard library's
// inline functions and templates: the linker would keep one target's copy for all.
#pragma once

#include "runtime/allocator.h"
#include "runtime/kernel_table.h"
#include "runtime/thread_pool.h"
#include "simd/simd.h"

namespace tl::TL_TARGET {

#define TL_DECLARE(name) decltype(tl_##name) name;
TL_FOR_EACH_KERNEL(TL_DECLARE)
#undef TL_DECLARE

template <class T> class Scratch {
  public:
    explicit Scratch(int64_t count) : data_(static_cast<T *>(acquire_scratch(count * sizeof(T)))) {}
    ~Scratch() { release_scratch(data_); }
    Scratch(const Scratch &) = delete;
    Scratch &operator=(const Scratch &) = delete;
    operator T *() const { return data_; }

  private:
    T *data_;
};

TL_INLINE int64_t whole_vectors(int64_t count) { return round_up(count, kLanes); }

template <class Body> static void parallel_for(int64_t count, const Body &body) {
    if (count == 1) return body(0);
    run_tasks(
        count, [](const void *context, int64_t task) { (*static_cast<const Body *>(context))(task); }, &body);
}

// Calls body(begin, end) on pieces of a range. `cost` is an item's work, counted in simple
// operations on one element; small work stays on the calling thread.
template <class Body> static void parallel_ranges(int64_t count, int64_t cost, const Body &body) {
    constexpr int64_t kTaskCost = 16384, kTasksPerThread = 4;
    const int64_t worthwhile = count / divide_up(kTaskCost, larger(cost, 1));
    const int64_t threads = worthwhile < 2 ? 1 : thread_count();
    if (threads == 1) return count > 0 ? body(int64_t{0}, count) : void();
    const int64_t tasks =
        worthwhile < threads ? worthwhile : threads * smaller(worthwhile / threads, kTasksPerThread);
    const int64_t size = count / tasks, extra = count % tasks;
    parallel_for(tasks, [&](int64_t task) {
        const int64_t begin = task * size + smaller(task, extra);
        body(begin, begin + size + (task < extra));
    });
}

// Calls body with a null pointer to Half or to float.
template <class Body> TL_INLINE void with_float_type(int dtype, const Body &body) {
    if (dtype == TL_FLOAT16) body(static_cast<Half *>(nullptr));
    else body(static_cast<float *>(nullptr));
}

template <class T> TL_INLINE T *as(T *, tl_address address) { return at<T>(address); }

// The offset of each operand at a position in the loop's first `rank` dimensions.
TL_INLINE void loop_offsets(const tl_loop &loop, int rank, int64_t position, int64_t *offsets) {
    for (int operand = 0; operand < loop.operands; operand++) offsets[operand] = 0;
    for (int d = rank - 1; d >= 0 && position > 0; d--) {
        const int64_t index = position % loop.shape[d];
        position /= loop.shape[d];
        for (int operand = 0; operand < loop.operands; operand++)
            offsets[operand] += index * loop.strides[operand * loop.rank + d];
    }
}

TL_INLINE int64_t loop_size(const tl_loop &loop, int rank) {
    int64_t size = 1;
    for (int d = 0; d < rank; d++) size *= loop.shape[d];
    return size;
}

// Converts between disjoint contiguous buffers, touching exactly `count` elements of each.
template <class To, class From> TL_INLINE void convert(To *to, const From *from, int64_t count) {
    if (count < kLanes) return store_some(to, load_some(from, count), count);
    int64_t i = 0;
#pragma GCC unroll 4
    for (; i + kLanes <= count; i += kLanes) store(to + i, load(from + i));
    if (i < count) store(to + count - kLanes, load(from + count - kLanes));
}

TL_INLINE void fill(float *to, float value, int64_t count) {
    for_each_vector(count,
                    [=](int64_t i, int64_t lanes) TL_LAMBDA { store_some(to + i, splat(value), lanes); });
}

// Any dtype and stride to and from contiguous float32.
void read_floats(float *to, int dtype, tl_address from, int64_t stride, int64_t count);
void write_floats(int dtype, tl_address to, int64_t stride, const float *from, int64_t count);

TL_INLINE void read_floats(float *to, int dtype, tl_address from, int64_t count) {
    read_floats(to, dtype, from, size_of(dtype), count);
}

TL_INLINE void write_floats(int dtype, tl_address to, const float *from, int64_t count) {
    write_floats(dtype, to, size_of(dtype), from, count);
}

} // namespace tl::TL_TARGET

// One run of a test case: its random choices, its guarded buffers and its results.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include "runtime/scalars.h"

namespace tl::selftest {

enum class Values {
    kWhole,     // -2 to 2, so that sums of products are exact in any order
    kReal,      // between -2 and 2
    kNonFinite, // real, with a few NaNs and infinities
    kSpecial,   // every magnitude, and many zeros, subnormals, ties, extremes, infinities and NaNs
    kBits,
};

// Results may also differ by their dtype's last place. With no tolerance, even zeros' signs must agree.
struct Tolerance {
    double absolute = 0, relative = 0;
};

struct Result {
    int dtype;
    Tolerance tolerance;
    std::vector<unsigned char> bytes;
};

// Empty if they agree, or else the first difference. `exactly` ignores the tolerances.
std::string difference(const std::vector<Result> &expected, const std::vector<Result> &actual, bool exactly);

double read_value(int dtype, tl_address buffer, int64_t index);
void write_value(int dtype, tl_address buffer, int64_t index, double value);

// The side of each buffer that touches an inaccessible page.
enum class Guard { kBefore, kAfter };

class Trial {
  public:
    Trial(int number, Guard guard) : number(number), state_(number), guard_(guard) {}
    ~Trial();
    Trial(const Trial &) = delete;

    const int number;
    std::string problem; // what the case itself found wrong

    int64_t between(int64_t low, int64_t high);
    bool one_in(int64_t count) { return between(1, count) == 1; }
    template <class T> T pick(std::initializer_list<T> options) {
        return options.begin()[between(0, options.size() - 1)];
    }
    int float_dtype() { return pick({TL_FLOAT16, TL_FLOAT32}); }
    // Mostly short, to meet every tail, and up to `most` now and then.
    int64_t size(int64_t most) { return between(1, one_in(3) ? most : smaller(most, 40)); }

    tl_address buffer(int64_t bytes);
    tl_address input(int dtype, int64_t count, Values values);
    tl_address output(int dtype, int64_t count, Tolerance tolerance = {});
    void expect(bool condition, const char *claim);
    void succeeds(int status) { expect(status == TL_OK, "the call succeeds"); }
    std::vector<Result> results() const;

  private:
    struct Region {
        tl_address start;
        int64_t bytes;
    };
    struct Output {
        Region region;
        int dtype;
        Tolerance tolerance;
    };

    uint64_t random_bits();
    double draw(Values values, int64_t count);

    uint64_t state_;
    Guard guard_;
    std::vector<Region> mappings_;
    std::vector<Output> outputs_;
};

// A case makes the same choices whenever its trial has the same number.
struct Group {
    const char *name;
    int cases;
    void (*run)(Trial &);
};

std::vector<Group> elementwise_groups(), row_groups(), product_groups(), runtime_groups(), indexing_groups(),
    quantized_groups(), trees_groups(), creation_groups();

int function_code(const std::string &name);

} // namespace tl::selftest

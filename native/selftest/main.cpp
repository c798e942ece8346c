// Checks each target that this CPU can run against `portable`.
//   tl_selftest [--targets a,b] [--groups a,b] [--skip group] [--percent N] [--list]
// --percent scales the number of cases, and --list prints the runnable targets.
#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <sstream>

#include "selftest/trial.h"

namespace tl::selftest {
namespace {

using Names = std::vector<std::string>;

char running[128];

void report_crash(int number) {
    [[maybe_unused]] const auto written =
        write(STDERR_FILENO, running, std::char_traits<char>::length(running));
    signal(number, SIG_DFL);
}

[[noreturn]] void refuse(const std::string &cause) {
    std::fprintf(stderr, "tl_selftest: %s\n", cause.c_str());
    std::exit(2);
}

bool contains(const Names &names, const std::string &name) {
    return std::count(names.begin(), names.end(), name);
}

Names choose(const std::string &list, const Names &known) {
    Names chosen;
    std::istringstream stream(list);
    for (std::string name; std::getline(stream, name, ',');) {
        if (!contains(known, name)) refuse("'" + name + "' is unknown, or cannot run on this CPU");
        chosen.push_back(name);
    }
    return chosen;
}

struct Outcome {
    std::string problem;
    std::vector<Result> results;
};

Outcome run_case(const Group &group, int number, int target, int threads, Guard guard) {
    std::snprintf(running, sizeof running, "CRASHED %s %s case %d\n", tl_target_name(target), group.name,
                  number);
    tl_select_target(target);
    tl_set_threads(threads);
    Trial trial(number, guard);
    group.run(trial);
    return {trial.problem, trial.results()};
}

// A target has to come near the oracle, and then repeat itself exactly with other threads and addresses.
std::string check_case(const Group &group, int number, int target, const Outcome &oracle, bool is_oracle) {
    const Outcome alone = is_oracle ? oracle : run_case(group, number, target, 1, Guard::kAfter);
    if (!alone.problem.empty()) return alone.problem;
    if (auto found = difference(oracle.results, alone.results, false); !found.empty())
        return "against portable, " + found;
    constexpr int thread_counts[] = {2, 3, 7};
    const Outcome shared = run_case(group, number, target, thread_counts[number % 3], Guard::kBefore);
    if (auto found = difference(alone.results, shared.results, true); !found.empty())
        return "against one thread, " + found;
    return shared.problem;
}

int run(const Names &arguments) {
    std::vector<Group> groups;
    for (const auto &family : {elementwise_groups(), row_groups(), product_groups(), indexing_groups(),
                               quantized_groups(), trees_groups(), creation_groups(), runtime_groups()})
        groups.insert(groups.end(), family.begin(), family.end());
    Names group_names, skipped, targets;
    for (const Group &group : groups) group_names.push_back(group.name);
    int portable = 0, percent = 100, passed = 0, failed = 0;
    for (int index = 0; tl_target_name(index); portable = index++)
        if (tl_target_is_supported(index)) targets.push_back(tl_target_name(index));
    for (size_t i = 0; i < arguments.size(); i += 2) {
        if (arguments[i] == "--list") {
            for (const std::string &name : targets) std::printf("%s\n", name.c_str());
            return 0;
        }
        const std::string value = i + 1 < arguments.size() ? arguments[i + 1] : "";
        if (arguments[i] == "--targets") targets = choose(value, targets);
        else if (arguments[i] == "--groups") group_names = choose(value, group_names);
        else if (arguments[i] == "--skip") skipped = choose(value, group_names);
        else if (arguments[i] == "--percent") percent = std::atoi(value.c_str());
        else refuse("usage: [--targets a,b] [--groups a,b] [--skip group] [--percent N] [--list]");
    }
    if (percent < 1 || percent > 100000 || targets.empty() || group_names.empty()) refuse("nothing to run");
    for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) signal(number, report_crash);
    for (const Group &group : groups) {
        if (!contains(group_names, group.name) || contains(skipped, group.name)) continue;
        for (int number = 0; number < divide_up(group.cases * percent, 100); number++) {
            const Outcome oracle = run_case(group, number, portable, 1, Guard::kAfter);
            for (int target = 0; target <= portable; target++) {
                if (!contains(targets, tl_target_name(target))) continue;
                const std::string problem = check_case(group, number, target, oracle, target == portable);
                if (problem.empty()) passed++;
                else if (failed++ < 40)
                    std::printf("FAILED %s %s case %d: %s\n", tl_target_name(target), group.name, number,
                                problem.c_str());
            }
        }
    }
    std::printf("%d passed, %d failed\n", passed, failed);
    return failed > 0;
}

} // namespace
} // namespace tl::selftest

int main(int count, char **arguments) {
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    return tl::selftest::run({arguments + 1, arguments + count});
}

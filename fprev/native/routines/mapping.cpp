#include "routines/mapping.hpp"

#include <cstdlib>

namespace fprev {
namespace {

// Fewer rows than this leave most of a vector empty.
constexpr int64_t kLeastRowsAcross = 16;

std::vector<Loop> loops_over(std::initializer_list<const std::vector<View>*> lists) {
  std::vector<Loop> loops;
  for (const std::vector<View>* views : lists)
    for (const View& view : *views)
      for (size_t place = 0; place < view.axes.size(); ++place) {
        if (place == loops.size()) loops.push_back({place, 1});
        if (loops[place].size == 1) loops[place].size = view.from_the_end(place).size;
      }
  loops.erase(std::remove_if(loops.begin(), loops.end(), [](Loop loop) { return loop.size == 1; }), loops.end());
  std::reverse(loops.begin(), loops.end());
  return loops;
}

void require_whole(const View& written, const std::vector<Loop>& loops) {
  for (const Loop& loop : loops) {
    const Axis own = written.from_the_end(loop.place);
    const bool repeats = !own.stride && steps_in(loops);
    if (own.size != loop.size || repeats) throw std::invalid_argument("a result has the wrong shape");
  }
}

}  // namespace

Mapping::Mapping(const Routine& given_routine, const std::vector<View>& given_arguments,
                 const std::vector<View>& given_results, const std::vector<View>& given_totals, double given_divisor)
    : routine(given_routine), divisor(given_divisor) {
  if (given_arguments.size() != routine.inputs.size() ||
      given_results.size() + given_totals.size() != routine.results.size())
    throw std::invalid_argument("the arrays do not fit the routine");

  std::vector<Loop> kept, summed;
  for (const Loop& loop : loops_over({&given_arguments, &given_results, &given_totals})) {
    const bool is_summed = !given_totals.empty() && given_totals[0].from_the_end(loop.place).size == 1;
    (is_summed ? summed : kept).push_back(loop);
  }
  rows = steps_in(kept);
  length = steps_in(summed);

  // The order of the rows changes no bit, so it follows the memory.
  const View& leader = given_results.empty() ? given_arguments[0] : given_results[0];
  const auto stride = [&](const Loop& loop) { return std::abs(leader.from_the_end(loop.place).stride); };
  std::stable_sort(kept.begin(), kept.end(), [&](const Loop& a, const Loop& b) { return stride(a) > stride(b); });
  goes_across = summed.empty() || (rows >= kLeastRowsAcross && stride(kept.back()) < stride(summed.back()));

  std::vector<Loop> all = goes_across ? summed : kept;
  const std::vector<Loop>& inner = goes_across ? kept : summed;
  all.insert(all.end(), inner.begin(), inner.end());
  for (const View& each : given_arguments) arguments.emplace_back(each, all);
  for (const View& each : given_results) {
    require_whole(each, all);
    results.emplace_back(each, all);
  }
  for (const View& each : given_totals) {
    require_whole(each, kept);
    totals.emplace_back(each, kept);
  }
}

}  // namespace fprev

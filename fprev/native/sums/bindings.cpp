#include "bindings.hpp"

#include <nanobind/stl/string.h>

#include "replay/replay.hpp"

namespace fprev {
namespace {

// Outputs of one class, whose terms lie at these places from each of the starts.
struct PlacedSums {
  PlacedSums(const Replayer& replayer, Input<int32_t, 2> places, Input<int64_t> given_starts)
      : finish(replayer.program.arithmetic.finish),
        starts(given_starts.data(), given_starts.data() + given_starts.size()) {
    const bool fits = replayer.can_be_a_network() && replayer.program.arithmetic.factor_formats.size() == 1 &&
                      places.shape(1) == static_cast<size_t>(replayer.program.leaves);
    if (!fits || starts.empty() || *std::min_element(starts.begin(), starts.end()) < 0)
      throw std::invalid_argument("the places do not fit the program");
    network = network_of(*replayer.plain, places.data(), places.shape(0));
    reach = *std::max_element(starts.begin(), starts.end()) + network.reach;
  }

  void fill(nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu> x, const std::string& name, int threads,
            nb::ndarray<double, nb::c_contig, nb::device::cpu> results) const {
    const bool narrow = x.dtype() == nb::dtype<float>();
    const bool is_readable = narrow || (x.dtype() == nb::dtype<double>() && network.wide);
    if (!is_readable || x.size() < reach || results.size() != starts.size() * network.outputs.size())
      throw std::invalid_argument("the arrays do not fit the places");
    const Kernels* kernels = kernels_named(name);
    const Batch batch{{{x.data(), narrow, 1, 1}, {}, {}, {}, {}}, {starts.data(), starts.size()}, {}};
    const nb::gil_scoped_release unlocked;
    (kernels ? kernels : &kPortable)->run_network(network, finish, batch, interruptible(threads), results.data());
  }

  Finish finish;
  std::vector<int64_t> starts;
  Network network;
  size_t reach;
};

}  // namespace

void bind_sums(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<PlacedSums>(module, "PlacedSums")
      .def(nb::init<const Replayer&, Input<int32_t, 2>, Input<int64_t>>())
      .def("fill", &PlacedSums::fill, "x"_a.noconvert(), "kernels"_a, "threads"_a, "results"_a.noconvert());
}

}  // namespace fprev

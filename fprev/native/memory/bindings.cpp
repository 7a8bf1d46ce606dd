#include "memory/bindings.hpp"

#include <nanobind/stl/string.h>

namespace fprev {
namespace {

View view_of_array(nb::handle given) {
  const auto array = nb::cast<nb::ndarray<nb::ro, nb::device::cpu>>(given, false);
  const nb::dlpack::dtype dtypes[] = {nb::dtype<float>(), nb::dtype<double>(), nb::dtype<int32_t>(),
                                      nb::dtype<int64_t>()};
  const auto found = std::find(std::begin(dtypes), std::end(dtypes), array.dtype());
  if (found == std::end(dtypes)) throw std::invalid_argument("an array has the wrong dtype");
  View view{static_cast<char*>(const_cast<void*>(array.data())), static_cast<Element>(found - dtypes), {}};
  for (size_t axis = 0; axis < array.ndim(); ++axis)
    view.axes.push_back({static_cast<int64_t>(array.shape(axis)), array.stride(axis) * size_of(view.element)});
  return view;
}

View view_of_memory(nb::tuple memory) {
  const auto shape = nb::borrow<nb::tuple>(memory[2]), strides = nb::borrow<nb::tuple>(memory[3]);
  View view{reinterpret_cast<char*>(nb::cast<uintptr_t>(memory[0])), static_cast<Element>(nb::cast<int>(memory[1])), {}};
  view.axes.reserve(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis)
    view.axes.push_back({nb::cast<int64_t>(shape[axis]), nb::cast<int64_t>(strides[axis]) * size_of(view.element)});
  return view;
}

}  // namespace

View Viewer::operator()(nb::handle given) {
  if (nb::isinstance<nb::tuple>(given)) return view_of_memory(nb::borrow<nb::tuple>(given));
  if (!nb::isinstance<nb::float_>(given) && !nb::isinstance<nb::int_>(given)) return view_of_array(given);
  return {reinterpret_cast<char*>(&numbers_.emplace_front(nb::cast<double>(given))), Element::kFloat64, {}};
}

std::vector<View> Viewer::all(nb::handle sequence) {
  std::vector<View> views;
  for (nb::handle each : sequence) views.push_back((*this)(each));
  return views;
}

Workers::Workers(nb::tuple given)
    : kernels(kernels_named(nb::cast<std::string>(given[0]))), threads(interruptible(nb::cast<int>(given[1]))) {
  if (!kernels) kernels = &kPortable;
  threads.team = reinterpret_cast<Team>(nb::cast<uintptr_t>(given[2]));
}

}  // namespace fprev

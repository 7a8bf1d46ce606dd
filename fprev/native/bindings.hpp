#pragma once
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <chrono>

#include "tasks.hpp"
#include "tree/topology.hpp"

namespace fprev {

namespace nb = nanobind;

template <class T, size_t Dimensions = 1>
using Input = nb::ndarray<const T, nb::ndim<Dimensions>, nb::c_contig, nb::device::cpu>;

template <class T>
using Output = nb::ndarray<nb::numpy, T, nb::ndim<1>>;

inline Indices to_indices(const Input<int32_t>& array) { return {array.data(), array.data() + array.size()}; }

template <class T>
Output<T> to_array(std::vector<T> values) {
  auto* owned = new std::vector<T>(std::move(values));
  nb::capsule owner(owned, [](void* pointer) noexcept { delete static_cast<std::vector<T>*>(pointer); });
  return Output<T>(owned->data(), {owned->size()}, owner);
}

template <class T>
T field(nb::handle record, const char* name) {
  return nb::cast<T>(record.attr(name));
}

// For work done without the interpreter's lock, which Ctrl-C must still stop.
inline Threads interruptible(int count) {
  // Another thread may hold the lock for milliseconds, so it is seldom asked for.
  return {count, [asked = std::chrono::steady_clock::now()]() mutable {
            const auto now = std::chrono::steady_clock::now();
            if (now - asked < std::chrono::milliseconds(50)) return;
            asked = now;
            const nb::gil_scoped_acquire locked;
            if (PyErr_CheckSignals()) throw nb::python_error();
          }};
}

void bind_accuracy(nb::module_& module);
void bind_tree(nb::module_& module);
void bind_search(nb::module_& module);
void bind_replay(nb::module_& module);
void bind_products(nb::module_& module);
void bind_sums(nb::module_& module);
void bind_routines(nb::module_& module);

}  // namespace fprev

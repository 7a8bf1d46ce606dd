#pragma once

#include <forward_list>

#include "../bindings.hpp"
#include "lanes/kernels.hpp"
#include "memory/view.hpp"

namespace fprev {

// Makes views of a call's arguments, and owns the numbers among them.
class Viewer {
 public:
  // Takes a NumPy array, a number, or a Memory of model/system/core.py.
  View operator()(nb::handle given);
  std::vector<View> all(nb::handle sequence);

 private:
  std::forward_list<double> numbers_;
};

// Workers of model/system/core.py.
struct Workers {
  explicit Workers(nb::tuple given);

  const Kernels* kernels;
  Threads threads;
};

}  // namespace fprev

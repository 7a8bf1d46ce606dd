// The private extension fprev._core. fprev/_core.pyi describes it.
#include "bindings.hpp"

NB_MODULE(_core, module) {
  // Python's own caches keep objects alive at exit, and a report of that would only alarm users.
  nanobind::set_leak_warnings(false);
  fprev::bind_tree(module);
  fprev::bind_search(module);
  fprev::bind_replay(module);
  fprev::bind_accuracy(module);
  fprev::bind_products(module);
  fprev::bind_sums(module);
  fprev::bind_routines(module);
}

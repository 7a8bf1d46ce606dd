#include "memory/bindings.hpp"

#include "memory/strided.hpp"
#include "products/product.hpp"

namespace fprev {
namespace {

Sheet sheet_of(const View& view, int64_t rows, int64_t columns) {
  const Axis down = view.from_the_end(1), along = view.from_the_end(0);
  if ((down.size != 1 && down.size != rows) || (along.size != 1 && along.size != columns))
    throw std::invalid_argument("the shapes do not fit each other");
  return {view.data, view.element, {down.stride, along.stride}};
}

// results = x @ y + bias, in the order of interleaved_plan. Leading axes are a batch, and are broadcast.
void multiply_views(nb::handle given_x, nb::handle given_y, nb::handle given_bias, nb::handle given_results, int lanes,
                nb::tuple given_workers) {
  if (lanes < 1 || lanes & (lanes - 1)) throw std::invalid_argument("the lanes must be a power of two");
  Viewer viewer;
  const View x = viewer(given_x), y = viewer(given_y), results = viewer(given_results);
  const View bias = given_bias.is_none() ? View() : viewer(given_bias);
  const int64_t rows = results.from_the_end(1).size, columns = results.from_the_end(0).size;
  const int64_t length = x.from_the_end(0).size;
  if (x.from_the_end(1).size != rows || y.from_the_end(1).size != length || y.from_the_end(0).size != columns)
    throw std::invalid_argument("the shapes do not fit each other");
  Sheets sheets{sheet_of(x, rows, length), sheet_of(y, length, columns).transposed(), sheet_of(bias, rows, columns),
                sheet_of(results, rows, columns)};

  std::vector<Loop> loops;
  for (size_t place = results.axes.size(); place-- > 2;) loops.push_back({place, results.from_the_end(place).size});
  const Strided xs(x, loops), ys(y, loops), biases(bias, loops), outputs(results, loops);
  Product product{{}, {nullptr, static_cast<size_t>(rows)}, {nullptr, static_cast<size_t>(columns)}};
  for (int64_t i = 0, count = rows && columns ? steps_in(loops) : 0; i < count; ++i) {
    sheets.x.data = xs.address(i);
    sheets.y.data = ys.address(i);
    sheets.bias.data = biases.address(i);
    sheets.results.data = outputs.address(i);
    product.batch.push_back(sheets);
  }

  const Workers workers(given_workers);
  const nb::gil_scoped_release unlocked;
  workers.kernels->multiply(interleaved_plan(length, lanes, x.element == Element::kFloat64), product, workers.threads);
}

}  // namespace

void bind_products(nb::module_& module) {
  using namespace nb::literals;
  module.def("multiply", multiply_views, "x"_a, "y"_a, "bias"_a.none(), "results"_a, "lanes"_a, "workers"_a);
}

}  // namespace fprev

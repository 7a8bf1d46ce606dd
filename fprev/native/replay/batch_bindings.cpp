#include "replay/batch_bindings.hpp"

namespace fprev {
namespace {

Matrix matrix_from(nb::handle operands, const char* name) {
  const nb::object given = operands.attr(name);
  if (given.is_none()) return {};
  const auto array = nb::cast<nb::ndarray<nb::ro, nb::ndim<2>, nb::device::cpu>>(given, false);
  const bool narrow = array.dtype() == nb::dtype<float>();
  if (!narrow && array.dtype() != nb::dtype<double>()) throw std::invalid_argument("operands must be float32 or float64");
  return {array.data(), narrow, array.stride(0), array.stride(1), array.shape(0), array.shape(1)};
}

Lines lines_from(const Input<int64_t>& indices, size_t count) {
  const Lines lines{indices.data(), indices.size()};
  for (size_t i = 0; i < lines.size; ++i)
    if (lines[i] >= count) throw std::out_of_range("no such row or column");
  return lines;
}

}  // namespace

Batch batch_from(nb::handle operands, const Input<int64_t>& rows, const Input<int64_t>& columns, bool is_grid) {
  const Matrices all{matrix_from(operands, "x"), matrix_from(operands, "y"), matrix_from(operands, "bias"),
                     matrix_from(operands, "x_scales"), matrix_from(operands, "y_scales")};
  const size_t height = all.x.rows, width = all.y ? all.y.rows : 1;
  if (!all.x || (all.y && (all.y.columns != all.x.columns || all.y.narrow != all.x.narrow)) ||
      (all.bias && (all.bias.rows != height || all.bias.columns != width)))
    throw std::invalid_argument("the operands do not fit each other");
  if ((all.x_scales || all.y_scales) && !(all.y && all.x_scales.rows == height && all.y_scales.rows == width &&
                                          all.x_scales.columns == all.y_scales.columns))
    throw std::invalid_argument("the scales do not fit the operands");
  if (!is_grid && rows.size() != columns.size()) throw std::invalid_argument("each output needs a row and a column");
  return {all, lines_from(rows, height), lines_from(columns, width)};
}

void require_fit(const Program& program, const Batch& batch) {
  const size_t products = program.leaves - (program.bias_leaf >= 0),
               block = std::max(program.arithmetic.block, program.arithmetic.scale_span);
  if (batch.x.columns < products || (program.bias_leaf >= 0) != bool(batch.bias) ||
      bool(batch.y) != (program.arithmetic.factor_formats.size() == 2) ||
      (block && batch.x_scales.columns * block < products))
    throw std::invalid_argument("the operands do not fit the program");
}

}  // namespace fprev

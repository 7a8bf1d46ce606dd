#include "replay/batch_bindings.hpp"

namespace fprev {
namespace {

template <class Array>
const double* data(const std::optional<Array>& array) {
  return array ? array->data() : nullptr;
}

void check_rows(const Input<int64_t>& indices, size_t outputs, size_t rows) {
  if (indices.size() != outputs) throw std::invalid_argument("each output needs a row and a column");
  for (size_t t = 0; t < outputs; ++t)
    if (static_cast<size_t>(indices.data()[t]) >= rows) throw std::out_of_range("no such row");
}

}  // namespace

GivenBatch::GivenBatch(nb::handle record)
    : x_(field<decltype(x_)>(record, "x")),
      y_(field<decltype(y_)>(record, "y")),
      x_scales_(field<decltype(y_)>(record, "x_scales")),
      y_scales_(field<decltype(y_)>(record, "y_scales")),
      bias_(field<decltype(bias_)>(record, "bias")),
      rows_(field<decltype(rows_)>(record, "rows")),
      columns_(field<decltype(rows_)>(record, "columns")) {
  const size_t length = x_.shape(1), outputs = rows_.size(), blocks = x_scales_ ? x_scales_->shape(1) : 0;
  if ((y_ && y_->shape(1) != length) || (bias_ && bias_->size() != outputs))
    throw std::invalid_argument("the operands do not fit each other");
  if (x_scales_ && !(y_ && y_scales_ && x_scales_->shape(0) == x_.shape(0) && y_scales_->shape(0) == y_->shape(0) &&
                     y_scales_->shape(1) == blocks))
    throw std::invalid_argument("the scales do not fit the operands");
  check_rows(rows_, outputs, x_.shape(0));
  if (y_) check_rows(columns_, outputs, y_->shape(0));
  batch = {x_.data(), data(y_), data(bias_), data(x_scales_), data(y_scales_), rows_.data(), columns_.data(), length, blocks, outputs};
}

const Batch& GivenBatch::fitting(const Program& program) const {
  const size_t products = program.leaves - (program.bias_leaf >= 0), block = program.arithmetic.block;
  if (batch.length < products || (program.bias_leaf >= 0) != bias_.has_value() ||
      y_.has_value() != (program.arithmetic.factor_formats.size() == 2) || (block && batch.blocks * block < products))
    throw std::invalid_argument("the operands do not fit the program");
  return batch;
}

}  // namespace fprev

// Choosing how to compute a plain product. All ways give the same bits.

template <class T>
void multiply_as(const PlainPlan& plan, const Product& product, const Threads& threads) {
  constexpr size_t kMostThinRows = 4, kLeastStreamed = 16;
  const size_t rows = product.rows.size, columns = product.columns.size;
  if (columns < rows && columns <= kMostThinRows) return multiply_as<T>(plan, product.transposed(), threads);
  // Fetching an element of y takes as long as its products with some rows.
  const Threads some = threads.worth((rows + 8.0) * columns * plan.length * product.batch.size() / 24);
  const Sheet& y = product.batch[0].y;
  if (rows <= kMostThinRows && plan.length) {
    if (y.strides[0] == size_of(y.element) && columns >= kLeastStreamed) return Streamer<T>::run(plan, product, some);
    if (plan.lanes == Dotter<T>::kLanes) return Dotter<T>::run(plan, product, some);
  }
  Tiler<T>::run(plan, product, some);
}

void multiply(const PlainPlan& plan, const Product& product, const Threads& threads) {
  if (product.batch.empty() || !product.rows.size || !product.columns.size) return;
  (plan.wide ? multiply_as<double> : multiply_as<float>)(plan, product, threads);
}

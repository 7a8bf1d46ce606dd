// A plain product of many rows: tiles of outputs whose sums stay in registers, from packed copies of the factors.

#define FPREV_TILE \
  _Pragma("GCC unroll 12") for (int r = 0; r < kHeight; ++r) _Pragma("GCC unroll 4") for (int v = 0; v < kVectors; ++v)

template <class T>
class Tiler {
 public:
  using L = Lanes<T>;
  using Values = typename L::Values;
  // Three quarters of the registers hold sums.
  static constexpr int kSums = FPREV_VECTOR_BYTES == 64 ? 24 : 12;
  static constexpr int kRows = L::kCount >= 8 ? L::kCount * 3 / 4 : L::kCount;
  static constexpr int kVectors = std::min(4, kSums / kRows), kColumns = kVectors * L::kCount;

  // A task is one stripe of rows by one band of columns, of one product in the batch.
  struct Shares {
    size_t stripe, stripes, band, bands;
  };

  static void run(const PlainPlan& plan, const Product& product, const Threads& threads) {
    // The rows' copy stays in the last cache, and each panel of columns in the one before it.
    constexpr size_t kStripeBytes = 3 << 20, kTasksForAThread = 8;
    const size_t panels = tasks_of(product.rows.size, kRows), panel_bytes = kRows * sizeof(T) * (plan.length + 1);
    const size_t column_panels = tasks_of(product.columns.size, kColumns);
    const size_t wanted = threads.count > 1 ? tasks_of(kTasksForAThread * threads.count, product.batch.size()) : 1;
    const size_t stripes = std::max(tasks_of(panels * panel_bytes, kStripeBytes), wanted / column_panels);
    Shares shares{};
    shares.stripe = kRows * tasks_of(panels, stripes);
    shares.stripes = tasks_of(product.rows.size, shares.stripe);
    // If a stripe has to be shared at all, narrow bands keep the threads level.
    shares.band = kColumns * (shares.stripes >= wanted ? column_panels : tasks_of(column_panels, 8 * wanted));
    shares.bands = tasks_of(product.columns.size, shares.band);
    const std::vector<int64_t> turns = turns_of(plan);
    run_tasks_with<Tiler>(product.batch.size() * shares.stripes * shares.bands, threads, plan, product, turns, shares);
  }

  Tiler(const PlainPlan& plan, const Product& product, const std::vector<int64_t>& turns, const Shares& shares)
      : plan_(plan),
        product_(product),
        turns_(turns),
        shares_(shares),
        xs_(shares.stripe * plan.length),
        ys_(kColumns * plan.length),
        stack_((plan.stack_size + 2) * kRows * kColumns) {}

  void operator()(size_t task) {
    const size_t stripe = task / shares_.bands, first_row = stripe % shares_.stripes * shares_.stripe;
    const size_t end_row = std::min(first_row + shares_.stripe, product_.rows.size);
    const Sheets& sheets = product_.batch[stripe / shares_.stripes];
    const auto panel_of = [&](size_t row) { return xs_.data + (row - first_row) * plan_.length; };
    // A convolution's weights are the same for the whole batch.
    if (std::exchange(packed_, {sheets.x.data, first_row}) != std::pair(sheets.x.data, first_row))
      for (size_t row = first_row; row < end_row; row += kRows)
        pack<T, kRows>(sheets.x, {product_.rows, row, kRows}, turns_, panel_of(row));

    const size_t first = task % shares_.bands * shares_.band;
    for (size_t column = first; column < std::min(first + shares_.band, product_.columns.size); column += kColumns) {
      const Piece columns(product_.columns, column, kColumns);
      pack<T, kColumns>(sheets.y, columns, turns_, ys_.data);
      for (size_t row = first_row; row < end_row; row += kRows) {
        const Piece rows(product_.rows, row, kRows);
        if (rows.count == 1) tile<1>(sheets, rows, columns, panel_of(row));
        else if (rows.count <= kRows / 3) tile<std::max(1, kRows / 3)>(sheets, rows, columns, panel_of(row));
        else if (rows.count <= kRows * 2 / 3) tile<kRows * 2 / 3>(sheets, rows, columns, panel_of(row));
        else tile<kRows>(sheets, rows, columns, panel_of(row));
        for (int r = 0; r < rows.count; ++r)
          finish_row(plan_, sheets, rows[r], columns, stack_.data + r * kColumns, stack_.data + kRows * kColumns);
      }
    }
  }

 private:
  // Leaves the totals at the foot of the stack. The top of the stack is in registers.
  template <int kHeight>
  __attribute__((noinline)) void tile(const Sheets& sheets, const Piece& rows, const Piece& columns, const T* x) {
    using Level = Values[kRows][kVectors];
    Level* const foot = reinterpret_cast<Level*>(stack_.data);
    Level* const bias = foot + plan_.stack_size + 1;
    if (sheets.bias.data && !plan_.lanes)
      for (int r = 0; r < rows.count; ++r) copy_row(sheets.bias, rows[r], columns, reinterpret_cast<T*>((*bias)[r]));

    Level* below = foot;
    const Values* y = reinterpret_cast<const Values*>(ys_.data);
    Values top[kHeight][kVectors];
    FPREV_TILE top[r][v] = Values{};
    for (const PlainOp& op : plan_.ops) {
      if (op.kind == PlainOp::kFused) {
        for (int64_t left = op.count; left; --left, x += kRows, y += kVectors)
          FPREV_TILE top[r][v] = L::fma(L::all(x[r]), y[v], top[r][v]);
      } else if (op.kind == PlainOp::kStart) {
        FPREV_TILE {
          (*below)[r][v] = top[r][v];
          top[r][v] = x[r] * y[v];
        }
        ++below;
        x += kRows;
        y += kVectors;
      } else if (op.kind == PlainOp::kAdd) {
        --below;
        FPREV_TILE top[r][v] += (*below)[r][v];
      } else if (op.kind == PlainOp::kRounded) {
        for (int64_t left = op.count; left; --left, x += kRows, y += kVectors) FPREV_TILE top[r][v] += x[r] * y[v];
      } else {
        FPREV_TILE {
          (*below)[r][v] = top[r][v];
          top[r][v] = (*bias)[r][v];
        }
        ++below;
      }
    }
    FPREV_TILE (*foot)[r][v] = top[r][v];
  }

  const PlainPlan& plan_;
  const Product& product_;
  const std::vector<int64_t>& turns_;
  const Shares shares_;
  std::pair<char*, size_t> packed_{nullptr, SIZE_MAX};
  Scratch<T, 0> xs_;
  Scratch<T, 1> ys_;
  Scratch<T, 2> stack_;
};

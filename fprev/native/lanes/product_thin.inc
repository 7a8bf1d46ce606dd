// A plain product of a few rows. It waits for memory, so it reads each of y's elements once, where it lies.

// The rows' factors, as Ts side by side, and with zeros up to `padded`.
template <class T>
class ThinRows {
 public:
  ThinRows(const Lines& rows, int64_t length, int64_t padded)
      : rows_(rows), length_(length), padded_(padded), values_(rows.size * padded) {}

  const T* of(const Sheet& x) {
    if (std::exchange(read_, x.data) != x.data)
      for (size_t r = 0; r < rows_.size; ++r) {
        T* row = values_.data + r * padded_;
        read(x.slice(rows_[r], 0, length_), row);
        std::fill(row + length_, row + padded_, T{});
      }
    return values_.data;
  }

 private:
  const Lines& rows_;
  const int64_t length_, padded_;
  const char* read_ = nullptr;
  Scratch<T, 0> values_;
};

// For a y whose columns lie side by side. Each op acts on a long band of each row.
template <class T>
class Streamer {
 public:
  static void run(const PlainPlan& plan, const Product& product, const Threads& threads) {
    constexpr size_t kSumsInTheCache = 16384 / sizeof(T), kRound = 64;
    const size_t columns = product.columns.size, sharers = tasks_of(threads.count, product.batch.size());
    const size_t bands = sharers * tasks_of(columns * product.rows.size, sharers * kSumsInTheCache);
    const size_t band = kRound * tasks_of(columns, kRound * bands);
    run_tasks_with<Streamer>(product.batch.size() * tasks_of(columns, band), threads, plan, product, band);
  }

  Streamer(const PlainPlan& plan, const Product& product, size_t band)
      : plan_(plan),
        product_(product),
        band_(band),
        level_(band * product.rows.size),
        rows_(product.rows, plan.length, plan.length),
        buffers_(kAtOnce * band),
        stack_(plan.stack_size * level_) {}

  void operator()(size_t task) {
    const size_t bands = tasks_of(product_.columns.size, band_), height = product_.rows.size;
    const Sheets& sheets = product_.batch[task / bands];
    const Piece columns(product_.columns, task % bands * band_, band_);
    const Sheet y = sheets.y.transposed();
    const T* x = rows_.of(sheets.x);
    T* end = stack_.data;
    for (const PlainOp& op : plan_.ops) {
      if (op.kind == PlainOp::kAdd) {
        end -= level_;
        add(end - level_, end);
      } else if (op.kind == PlainOp::kBias) {
        for (size_t r = 0; r < height; ++r) copy_row(sheets.bias, product_.rows[r], columns, end + r * band_);
        end += level_;
      } else {
        if (op.kind == PlainOp::kStart) end += level_;
        chain(op, x, y, columns, end - level_);
      }
    }
    for (size_t r = 0; r < height; ++r)
      finish_row(plan_, sheets, product_.rows[r], columns, stack_.data + r * band_, buffers_.data);
  }

 private:
  static constexpr int kAtOnce = 4;

  void add(T* __restrict sums, const T* __restrict terms) const {
    for (size_t i = 0; i < level_; ++i) sums[i] += terms[i];
  }

  void chain(const PlainOp& op, const T* x, const Sheet& y, const Piece& columns, T* sums) {
    if (op.kind == PlainOp::kStart) std::fill_n(sums, level_, -T{});  // to which any product adds exactly
    int64_t done = 0;
    for (; op.kind == PlainOp::kFused && done + kAtOnce <= op.count; done += kAtOnce)
      add_products<kAtOnce, true>(op, done, x, y, columns, sums);
    for (; done < op.count; ++done) {
      if (op.kind == PlainOp::kFused) add_products<1, true>(op, done, x, y, columns, sums);
      else add_products<1, false>(op, done, x, y, columns, sums);
    }
  }

  template <int kLeaves, bool kFused>
  void add_products(const PlainOp& op, int64_t done, const T* x, const Sheet& y, const Piece& columns, T* sums) {
    const int64_t first = op.first + done * op.stride, count = columns.count;
    const char* ys[kLeaves];
    for (int i = 0; i < kLeaves; ++i) ys[i] = read_row(y, first + i * op.stride, columns, buffers_.data + i * band_);
    for (size_t r = 0; r < product_.rows.size; ++r) {
      T xs[kLeaves];
      for (int i = 0; i < kLeaves; ++i) xs[i] = x[r * plan_.length + first + i * op.stride];
      T* __restrict row = sums + r * band_;
      _Pragma("GCC ivdep") for (int64_t c = 0; c < count; ++c)
        for (int i = 0; i < kLeaves; ++i) {
          const T factor = loaded<T>(ys[i] + c * sizeof(T));
          row[c] = kFused ? std::fma(xs[i], factor, row[c]) : row[c] + xs[i] * factor;
        }
    }
  }

  const PlainPlan& plan_;
  const Product& product_;
  const size_t band_, level_;
  ThinRows<T> rows_;
  Scratch<T, 1> buffers_;
  Scratch<T, 2> stack_;
};

// For a y whose terms lie side by side, and an interleaved plan. The plan's lanes are then those of the vectors.
template <class T>
class Dotter {
 public:
  using L = Lanes<T>;
  using Values = typename L::Values;
  static constexpr int kLanes = 16, kVectors = kLanes / L::kCount, kColumns = kVectors > 4 ? 1 : kVectors > 2 ? 2 : 4;

  static void run(const PlainPlan& plan, const Product& product, const Threads& threads) {
    run_tasks_with<Dotter>(product.batch.size() * tasks_of(product.columns.size, kBand), threads, plan, product);
  }

  Dotter(const PlainPlan& plan, const Product& product)
      : plan_(plan),
        product_(product),
        padded_(kLanes * tasks_of(plan.length, kLanes)),
        rows_(product.rows, plan.length, padded_),
        buffers_(kColumns * padded_),
        totals_((product.rows.size + 1) * kBand) {}

  void operator()(size_t task) {
    const size_t bands = tasks_of(product_.columns.size, kBand), height = product_.rows.size;
    const Sheets& sheets = product_.batch[task / bands];
    const Piece columns(product_.columns, task % bands * kBand, kBand);
    const T* x = rows_.of(sheets.x);
    for (int64_t c = 0; c < columns.count; c += kColumns) {
      const char* ys[kColumns];
      for (int i = 0; i < kColumns; ++i) {
        const bool is_missing = i && c + i >= columns.count;
        T* buffer = buffers_.data + i * padded_;
        ys[i] = is_missing ? ys[0] : side_by_side(sheets.y.slice(columns[c + i], 0, plan_.length), buffer);
      }
      for (size_t r = 0; r < height; ++r) dots(x + r * padded_, ys, totals_.data + r * kBand + c);
    }
    for (size_t r = 0; r < height; ++r)
      finish_row(plan_, sheets, product_.rows[r], columns, totals_.data + r * kBand, totals_.data + height * kBand);
  }

 private:
  static constexpr size_t kBand = 64;

  static FPREV_INLINE void add_products(Values (&sums)[kVectors], const T* x, const char* y) {
    for (int v = 0; v < kVectors; ++v)
      sums[v] = L::fma(loaded<Values>(x + v * L::kCount), loaded<Values>(y + v * sizeof(Values)), sums[v]);
  }

  void dots(const T* x, const char* const* ys, T* totals) const {
    Values sums[kColumns][kVectors] = {};
    const int64_t whole = plan_.length - plan_.length % kLanes;
    for (int64_t k = 0; k < whole; k += kLanes)
      _Pragma("GCC unroll 4") for (int i = 0; i < kColumns; ++i) add_products(sums[i], x + k, ys[i] + k * sizeof(T));
    _Pragma("GCC unroll 4") for (int i = 0; i < kColumns; ++i) {
      T lanes[kLanes] = {};
      if (whole < plan_.length) {
        std::memcpy(lanes, ys[i] + whole * sizeof(T), (plan_.length - whole) * sizeof(T));
        add_products(sums[i], x + whole, reinterpret_cast<const char*>(lanes));
      }
      for (int v = 0; v < kVectors; ++v) store(lanes + v * L::kCount, sums[i][v]);
      _Pragma("GCC unroll 4") for (int half = kLanes / 2; half; half /= 2)
        for (int lane = 0; lane < half; ++lane) lanes[lane] += lanes[lane + half];
      totals[i] = lanes[0];
    }
  }

  const PlainPlan& plan_;
  const Product& product_;
  const int64_t padded_;
  ThinRows<T> rows_;
  Scratch<T, 1> buffers_;
  Scratch<T, 2> totals_;
};

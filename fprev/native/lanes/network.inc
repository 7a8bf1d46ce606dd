// Running a network on many rows. Vectors lie along a bundle, or across the rows where those are side by side.

// Where a bundle's first addends lie, and how far on are those of the next row, the next sum and the next addition.
template <class Element>
struct Walk {
  const char* at;
  int64_t down, along, stride;

  void turn() { std::swap(down, along); }

  // Those of sum i and its neighbours.
  template <class Sums, class T>
  FPREV_INLINE Sums read(int64_t row, int64_t i, int64_t step) const {
    const char* from = at + (row * down + i * along + step * stride) * int64_t{sizeof(Element)};
    if constexpr (std::is_same_v<Sums, T>) {
      return loaded<Element>(from);
    } else {
      typedef Element Elements __attribute__((vector_size(sizeof(Sums) / sizeof(T) * sizeof(Element))));
      return __builtin_convertvector(loaded<Elements>(from), Sums);
    }
  }
};

// Adds Ts. A task is a band of rows that are evenly spaced.
template <class T, class Element>
class NetworkWorker {
 public:
  NetworkWorker(const Network& network, const Finish& finish, const Batch& batch, const std::vector<size_t>& bands,
                size_t widest, double* results)
      : network_(network),
        finish_(finish),
        batch_(batch),
        bands_(bands),
        results_(results),
        slots_(network.slots * widest) {}

  void operator()(size_t task) {
    const size_t first = bands_[task];
    rows_ = bands_[task + 1] - first;
    x_ = walk_of(batch_.x, batch_.rows, first);
    y_ = batch_.y ? walk_of(batch_.y, batch_.columns, first) : x_;
    const bool is_across = x_.down == 1 && y_.down == 1;
    slot_down_ = is_across ? 1 : network_.slots;
    slot_along_ = is_across ? rows_ : 1;
    for (int64_t row = 0; row < rows_; ++row) slots_.data[row * slot_down_] = -T{};
    for (const Bundle& bundle : network_.bundles) {
      if (bundle.kind == Addend::kSlot) run<Adding::kSlots>(bundle);
      else if (!batch_.y) run<Adding::kElements>(bundle);
      else if (bundle.kind == Addend::kTerm) run<Adding::kProducts>(bundle);
      else run<Adding::kFusedProducts>(bundle);
    }
    double* result = results_ + first * network_.outputs.size();
    for (int64_t row = 0; row < rows_; ++row)
      for (int64_t slot : network_.outputs) *result++ = slots_.data[row * slot_down_ + slot * slot_along_];
    finish_all(results_ + first * network_.outputs.size(), result);
  }

 private:
  using L = Lanes<T>;
  using Values = typename L::Values;
  typedef T Half __attribute__((vector_size(FPREV_VECTOR_BYTES / 2)));
  enum class Adding { kSlots, kElements, kProducts, kFusedProducts };

  // A bundle for all the rows: `lines` by `width` running sums.
  struct Sheaf {
    int64_t lines, width, count;
    bool starts_as_slot, has_y;
    Walk<T> sums, start_slots, slots;
    Walk<Element> start_x, start_y, x, y;
  };

  void finish_all(double* first, double* end) const {
    const std::vector<Rounding>& to = finish_.roundings;
    const bool is_a_cast = finish_.scaling == Scaling::kNone && to.size() == 1 && is_native(to[0], false) &&
                           to[0].flush == Flush::kNever && !to[0].plus_zero;
    const double zero = finish_.plus_zero ? 0.0 : -0.0;
    for (; is_a_cast && first != end; ++first) *first = *first == *first ? static_cast<float>(*first + zero) : std::numeric_limits<double>::quiet_NaN();
    for (; first != end; ++first) *first = finished(*first, finish_);
  }

  Walk<Element> walk_of(const Matrix& matrix, const Lines& lines, size_t first) const {
    const int64_t apart = rows_ > 1 ? static_cast<int64_t>(lines[first + 1] - lines[first]) : 0;
    return {reinterpret_cast<const char*>(matrix.row<Element>(lines[first])), apart * matrix.row_stride, matrix.step,
            0};
  }

  template <class Kind>
  static FPREV_INLINE Walk<Kind> part(const Walk<Kind>& all, int64_t first, int64_t apart, int64_t stride) {
    return {all.at + first * all.along * int64_t{sizeof(Kind)}, all.down, apart * all.along, stride * all.along};
  }

  template <Adding kHow>
  void run(const Bundle& bundle) {
    const Walk<T> slots{reinterpret_cast<const char*>(slots_.data), slot_down_, slot_along_, 0};
    const bool starts_as_slot = bundle.start_kind == Addend::kSlot;
    // Those that are not used stay at the start, where a pointer may be.
    const int64_t start_slot = starts_as_slot ? bundle.start : 0,
                  first_slot = kHow == Adding::kSlots ? bundle.first : 0;
    Sheaf sheaf{rows_,
                bundle.width,
                bundle.count,
                starts_as_slot,
                bool(batch_.y),
                part(slots, bundle.slot, 1, 0),
                part(slots, start_slot, bundle.start_apart, 0),
                part(slots, first_slot, bundle.apart, 0),
                part(x_, bundle.start - start_slot, bundle.start_apart, 0),
                part(y_, bundle.start - start_slot, bundle.start_apart, 0),
                part(x_, bundle.first - first_slot, bundle.apart, bundle.stride),
                part(y_, bundle.first - first_slot, bundle.apart, bundle.stride)};
    if (bundle.is_scan()) return void(add<kHow, T, 1>(sheaf, 0));
    if (slot_down_ == 1 || (rows_ > bundle.width && (bundle.width < L::kCount / 2 || !is_dense<kHow>(sheaf))))
      turn(sheaf);
    int64_t done = 0;
    if (is_dense<kHow>(sheaf)) {
      done = add<kHow, Values, 4>(sheaf, done);
      done = add<kHow, Values, 2>(sheaf, done);
      done = add<kHow, Values, 1>(sheaf, done);
      done = add<kHow, Half, 1>(sheaf, done);
    }
    done = add<kHow, T, 4>(sheaf, done);
    add<kHow, T, 1>(sheaf, done);
  }

  static FPREV_INLINE void turn(Sheaf& sheaf) {
    std::swap(sheaf.lines, sheaf.width);
    for (Walk<T>* walk : {&sheaf.sums, &sheaf.start_slots, &sheaf.slots}) walk->turn();
    for (Walk<Element>* walk : {&sheaf.start_x, &sheaf.start_y, &sheaf.x, &sheaf.y}) walk->turn();
  }

  // Whether neighbouring sums take neighbouring addends.
  template <Adding kHow>
  static FPREV_INLINE bool is_dense(const Sheaf& sheaf) {
    const bool starts =
        sheaf.starts_as_slot ? sheaf.start_slots.along == 1 : sheaf.start_x.along == 1 && sheaf.start_y.along == 1;
    const bool goes_on = kHow == Adding::kSlots ? sheaf.slots.along == 1 : sheaf.x.along == 1 && sheaf.y.along == 1;
    return sheaf.sums.along == 1 && starts && goes_on;
  }

  template <class Sums>
  static FPREV_INLINE Sums fma(Sums x, Sums y, Sums sums) {
    if constexpr (std::is_same_v<Sums, T>) return std::fma(x, y, sums);
    else if constexpr (std::is_same_v<Sums, Values>) return L::fma(x, y, sums);
    else {
      for (int lane = 0; lane < L::kCount / 2; ++lane) sums[lane] = std::fma(x[lane], y[lane], sums[lane]);
      return sums;
    }
  }

  // Takes the sums from `first` on in groups of kGroup Sums, and returns where it stopped.
  template <Adding kHow, class Sums, int kGroup>
  static FPREV_INLINE int64_t add(const Sheaf& sheaf, int64_t first) {
    constexpr int64_t kSize = sizeof(Sums) / sizeof(T);
    const int64_t end = sheaf.width - (sheaf.width - first) % (kGroup * kSize);
    if (end > first) add_groups<kHow, Sums, kGroup>(sheaf, first, end);
    return end;
  }

#define FPREV_GROUP _Pragma("GCC unroll 4") for (int64_t g = 0, i = at; g < kGroup; ++g, i += kSize)

  template <Adding kHow, class Sums, int kGroup>
  __attribute__((noinline)) static void add_groups(const Sheaf& __restrict sheaf, int64_t first, int64_t end) {
    constexpr int64_t kSize = sizeof(Sums) / sizeof(T);
    for (int64_t line = 0; line < sheaf.lines; ++line)
      for (int64_t at = first; at < end; at += kGroup * kSize) {
        Sums sums[kGroup];
        FPREV_GROUP {
          if (sheaf.starts_as_slot) sums[g] = sheaf.start_slots.template read<Sums, T>(line, i, 0);
          else sums[g] = sheaf.start_x.template read<Sums, T>(line, i, 0);
          if (sheaf.has_y && !sheaf.starts_as_slot) sums[g] *= sheaf.start_y.template read<Sums, T>(line, i, 0);
        }
        if constexpr (kHow == Adding::kSlots) {
          FPREV_GROUP sums[g] += sheaf.slots.template read<Sums, T>(line, i, 0);
        } else {
          for (int64_t step = 0; step < sheaf.count; ++step) FPREV_GROUP {
              const Sums x = sheaf.x.template read<Sums, T>(line, i, step);
              if constexpr (kHow == Adding::kElements) sums[g] += x;
              else if constexpr (kHow == Adding::kProducts)
                sums[g] += x * sheaf.y.template read<Sums, T>(line, i, step);
              else sums[g] = fma(x, sheaf.y.template read<Sums, T>(line, i, step), sums[g]);
            }
        }
        FPREV_GROUP
        store(const_cast<char*>(sheaf.sums.at) + (line * sheaf.sums.down + i * sheaf.sums.along) * sizeof(T), sums[g]);
      }
  }

  const Network& network_;
  const Finish& finish_;
  const Batch& batch_;
  const std::vector<size_t>& bands_;
  double* results_;
  Scratch<T, 0> slots_;
  int64_t rows_ = 0, slot_down_ = 0, slot_along_ = 0;
  Walk<Element> x_{}, y_{};
};

// Where each band of rows begins, and the last one ends.
std::vector<size_t> bands_of(const Batch& batch, size_t widest) {
  std::vector<size_t> bands;
  for (size_t t = 0; t < batch.rows.size; ++t) {
    const size_t width = bands.empty() ? widest : t - bands.back();
    if (width == widest || (width > 1 && !batch.is_evenly_spaced_at(t))) bands.push_back(t);
  }
  bands.push_back(batch.rows.size);
  return bands;
}

void run_network(const Network& network, const Finish& finish, const Batch& batch, const Threads& threads,
                 double* results) {
  // A band's slots stay in the second cache. Its rows share the work of setting up each bundle.
  const bool may_lie_across = batch.rows.size > 1 && (batch.rows[1] - batch.rows[0]) * batch.x.row_stride == 1;
  const size_t wanted =
      may_lie_across ? (size_t{1} << 17) / network.slots / 64 * 64 : (size_t{1} << 15) / network.slots;
  const size_t widest = std::clamp<size_t>(wanted, may_lie_across ? 16 : 1, 1024);
  const std::vector<size_t> bands = bands_of(batch, widest);
  const size_t tasks = bands.size() - 1, needed = std::min(widest, batch.rows.size);
  const Threads some = threads.worth((network.additions / 4 + network.slots) * batch.rows.size);
  if (!network.wide)
    run_tasks_with<NetworkWorker<float, float>>(tasks, some, network, finish, batch, bands, needed, results);
  else if (batch.x.narrow)
    run_tasks_with<NetworkWorker<double, float>>(tasks, some, network, finish, batch, bands, needed, results);
  else run_tasks_with<NetworkWorker<double, double>>(tasks, some, network, finish, batch, bands, needed, results);
}

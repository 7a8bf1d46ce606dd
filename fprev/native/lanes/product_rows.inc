// What the ways of computing a plain product share: scratch memory, and reading and writing a piece of a row.

// Uninitialised memory, aligned for vectors. Its thread keeps it for the next call, since fresh pages are slow.
template <class T, int kWhich>
class Scratch {
 public:
  explicit Scratch(size_t count) {
    Kept& own = kept();
    const size_t blocks = tasks_of(count * sizeof(T), sizeof(Block));
    if (own.blocks < blocks) own = {std::unique_ptr<Block[]>(new Block[blocks]), blocks};
    data = reinterpret_cast<T*>(own.memory.get());
  }
  ~Scratch() {
    if (kept().blocks * sizeof(Block) > kMostKept) kept() = {};
  }
  Scratch(const Scratch&) = delete;

  T* data;

 private:
  static constexpr size_t kMostKept = 1 << 22;
  struct alignas(64) Block {
    char bytes[64];
  };
  struct Kept {
    std::unique_ptr<Block[]> memory;
    size_t blocks = 0;
  };
  static Kept& kept() {
    static thread_local Kept own;
    return own;
  }
};

// Some of the wanted rows, or some of the wanted columns.
struct Piece {
  Piece(const Lines& given_all, size_t given_first, size_t most)
      : all(given_all), first(given_first), count(std::min(most, all.size - first)) {
    for (int64_t i = 1; i < count && all.indices; ++i) are_neighbours &= (*this)[i] == (*this)[0] + i;
  }
  size_t operator[](int64_t i) const { return all[first + i]; }

  const Lines& all;
  size_t first;
  int64_t count;
  bool are_neighbours = true;
};

template <class T>
FPREV_INLINE const char* read_row(const Sheet& sheet, size_t row, const Piece& columns, T* buffer) {
  if (columns.are_neighbours) return side_by_side(sheet.slice(row, columns[0], columns.count), buffer);
  for (int64_t i = 0; i < columns.count; ++i) read(sheet.slice(row, columns[i], 1), buffer + i);
  return reinterpret_cast<const char*>(buffer);
}

template <class T>
FPREV_INLINE void copy_row(const Sheet& sheet, size_t row, const Piece& columns, T* into) {
  const char* from = read_row(sheet, row, columns, into);
  if (from != reinterpret_cast<const char*>(into)) std::memcpy(into, from, columns.count * sizeof(T));
}

template <class T>
FPREV_INLINE void write_row(const Sheet& sheet, size_t row, const Piece& columns, const T* values) {
  if (columns.are_neighbours) return write(sheet.slice(row, columns[0], columns.count), values);
  for (int64_t i = 0; i < columns.count; ++i) write(sheet.slice(row, columns[i], 1), values + i);
}

// Takes the totals of the plan's ops to the results. `spare` has room for as many.
template <class T>
void finish_row(const PlainPlan& plan, const Sheets& sheets, size_t row, const Piece& columns, T* __restrict totals,
                T* __restrict spare) {
  const int64_t count = columns.count;
  if (plan.lanes) {
    for (int64_t i = 0; i < count; ++i) totals[i] += 0;
    if (sheets.bias.data) {
      if (sheets.results.element != kElementOf<T>) {
        write_row(sheets.results, row, columns, totals);
        copy_row(sheets.results, row, columns, totals);
      }
      const char* bias = read_row(sheets.bias, row, columns, spare);
      for (int64_t i = 0; i < count; ++i) totals[i] += loaded<T>(bias + i * sizeof(T));
    }
  }
  write_row(sheets.results, row, columns, totals);
}

// Copying lines of a factor side by side, with their terms in the order in which a plan takes them.

// For each leaf, its turn.
std::vector<int64_t> turns_of(const PlainPlan& plan) {
  std::vector<int64_t> turns(plan.length);
  int64_t turn = 0;
  for (const PlainOp& op : plan.ops)
    for (int64_t i = 0; i < op.count; ++i) turns[op.first + i * op.stride] = turn++;
  return turns;
}

// Of two vectors in blocks of kSize: the even blocks of both, taking turns; or the odd ones.
template <class T, int kSize, bool kOdd, size_t... kLanes>
FPREV_INLINE auto blocks_of(typename Lanes<T>::Values a, typename Lanes<T>::Values b, std::index_sequence<kLanes...>) {
  constexpr int kCount = Lanes<T>::kCount;
#if defined(__clang__)
  return __builtin_shufflevector(a, b, ((kLanes & kSize ? kLanes + kCount - kSize : kLanes) + kOdd * kSize)...);
#else
  using Ints = typename Lanes<T>::Ints;
  return __builtin_shuffle(a, b, Ints{((kLanes & kSize ? kLanes + kCount - kSize : kLanes) + kOdd * kSize)...});
#endif
}

template <class T, int kSize = Lanes<T>::kCount / 2>
FPREV_INLINE void transpose(typename Lanes<T>::Values* square) {
  constexpr auto kLanes = std::make_index_sequence<Lanes<T>::kCount>();
  _Pragma("GCC unroll 16") for (int i = 0; i < Lanes<T>::kCount; ++i) {
    if (i & kSize) continue;
    const auto a = square[i], b = square[i + kSize];
    square[i] = blocks_of<T, kSize, false>(a, b, kLanes);
    square[i + kSize] = blocks_of<T, kSize, true>(a, b, kLanes);
  }
  if constexpr (kSize > 1) transpose<T, kSize / 2>(square);
}

// For lines whose terms lie side by side, or nowhere near each other. Takes kLines of them, from `first`.
template <class T, int kWidth, int kLines>
void pack_along(const Sheet& sheet, const Piece& lines, int first, const std::vector<int64_t>& turns, T* panel) {
  using Values = typename Lanes<T>::Values;
  constexpr int64_t kCount = Lanes<T>::kCount, kAtOnce = 256, kAhead = 512;
  alignas(64) T buffers[kLines][kAtOnce];
  const int64_t length = turns.size();
  for (int64_t start = 0; start < length; start += kAtOnce) {
    const int64_t count = std::min(kAtOnce, length - start), *turn = turns.data() + start;
    const char* from[kLines];
    for (int i = 0; i < kLines; ++i) {
      const bool is_missing = i && first + i >= lines.count;
      from[i] = is_missing ? from[0] : side_by_side(sheet.slice(lines[first + i], start, count), buffers[i]);
    }
    int64_t k = 0;
    for (; k + kCount <= count; k += kCount) {
      Values square[kCount];
      _Pragma("GCC unroll 16") for (int i = 0; i < kCount; ++i) {
        square[i] = i < kLines ? loaded<Values>(from[i] + k * sizeof(T)) : Values{};
        if (i < kLines) __builtin_prefetch(from[i] + k * sizeof(T) + kAhead);
      }
      transpose<T>(square);
      _Pragma("GCC unroll 16") for (int i = 0; i < kCount; ++i)
        std::memcpy(panel + turn[k + i] * kWidth + first, &square[i], kLines * sizeof(T));
    }
    for (; k < count; ++k)
      for (int i = 0; i < kLines; ++i) panel[turn[k] * kWidth + first + i] = loaded<T>(from[i] + k * sizeof(T));
  }
}

// For lines that lie side by side already.
template <class T, int kWidth>
void pack_across(const Sheet& sheet, const Piece& lines, const std::vector<int64_t>& turns, T* panel) {
  constexpr int64_t kAhead = 16;
  const int64_t length = turns.size(), bytes = lines.count * sheet.strides[0];
  const bool is_a_copy = sheet.element == kElementOf<T> && lines.count == kWidth;
  Slice slice = sheet.transposed().slice(0, lines[0], lines.count);
  for (int64_t k = 0; k < length; ++k, slice.data += sheet.strides[1]) {
    const char* later = slice.data + std::min(kAhead, length - 1 - k) * sheet.strides[1];
    for (int64_t byte = 0; byte < bytes; byte += 64) __builtin_prefetch(later + byte);
    __builtin_prefetch(later + bytes - 1);
    T* into = panel + turns[k] * kWidth;
    if (is_a_copy) {
      std::memcpy(into, slice.data, kWidth * sizeof(T));
    } else {
      std::fill_n(into, kWidth, T{});
      read(slice, into);
    }
  }
}

// The panel gets kWidth elements for each leaf. Those of missing lines mean nothing.
template <class T, int kWidth>
void pack(const Sheet& sheet, const Piece& lines, const std::vector<int64_t>& turns, T* panel) {
  if (lines.are_neighbours && sheet.strides[0] == size_of(sheet.element))
    return pack_across<T, kWidth>(sheet, lines, turns, panel);
  constexpr int kLines = std::min(kWidth, Lanes<T>::kCount);
  if (lines.count + kLines <= kWidth) std::fill_n(panel, turns.size() * kWidth, T{});
  for (int first = 0; first < lines.count; first += kLines)
    pack_along<T, kWidth, kLines>(sheet, lines, first, turns, panel);
}

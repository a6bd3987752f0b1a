// Large products. A panel of the right matrix is copied side by side, and then serves every row.

constexpr Index kPanelDepth = 384, kPanelWidth = kTileVectors * kLanes;

// The lanes of a and b in turns, from lane kFirst on.
template <int kFirst, int... kLane>
inline Vector Interleaved(Vector a, Vector b, std::integer_sequence<int, kLane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, (kFirst + kLane / 2 + kLane % 2 * kLanes)...);
#else
  return __builtin_shuffle(a, b, Integers{(kFirst + kLane / 2 + kLane % 2 * kLanes)...});
#endif
}

// Interleaving a square's halves, once for each bit of a lane's number, transposes it.
inline void Transpose(Matrix from, Index rows, Index columns, Matrix to) {
  constexpr auto kEach = std::make_integer_sequence<int, kLanes>();
  for (Index row = 0; row < rows; row += kLanes) {
    for (Index column = 0; column < columns; column += kLanes) {
      Vector square[kLanes], next[kLanes];
#pragma GCC unroll 16
      for (int at = 0; at < kLanes; ++at)
        square[at] = row + at < rows ? Load(from.row(row + at) + column) : Vector{};
#pragma GCC unroll 4
      for (int bit = 1; bit < kLanes; bit *= 2) {
#pragma GCC unroll 8
        for (int at = 0; at < kLanes / 2; ++at) {
          next[2 * at] = Interleaved<0>(square[at], square[at + kLanes / 2], kEach);
          next[2 * at + 1] = Interleaved<kLanes / 2>(square[at], square[at + kLanes / 2], kEach);
        }
#pragma GCC unroll 16
        for (int at = 0; at < kLanes; ++at) square[at] = next[at];
      }
#pragma GCC unroll 16
      for (int at = 0; at < kLanes; ++at) Store(to.row(column + at) + row, square[at]);
    }
  }
}

// In whole lines while more is left, since Transpose reads whole vectors.
inline Index PanelDepth(Index left) { return std::min(left, Padded(Piece(left, kPanelDepth))); }

struct Panel {
  Matrix source;
  Index rows, columns;  // of the source, which may be the panel's transpose

  static Panel Of(const Dense& dense, Index k, Index depth, Index column, Index width) {
    return dense.right_is_transposed ? Panel{dense.right.From(column, k), width, depth}
                                     : Panel{dense.right.From(k, column), depth, width};
  }

  // Weights come from memory, so each tile fetches its share of the panel after its own.
  void Fetch(Index part, Index parts) const {
    for (Index row = rows * part / parts; row < rows * (part + 1) / parts; ++row) {
      for (Index at = 0; at < columns; at += kLine) __builtin_prefetch(source.row(row) + at, 0, 2);
    }
  }
};

inline void Pack(const Panel& panel, float* packed, float* sums) {
  for (Index at = 0; at < panel.columns; at += kLanes) {
    Vector sum = {};
    for (Index row = 0; row < panel.rows; ++row) {
      const Vector values = Load(panel.source.row(row) + at);
      Store(packed + row * kPanelWidth + at, values);
      sum += values;
    }
    if (sums) Add(sums + at, sum);
  }
}

// Packs the panel at `column`, among those from `first` to `last`, and gives the one that is packed next.
inline Panel PackPanel(const Dense& dense, Index k, Index depth, Index column, Index most, Index first,
                       Index last, float* packed) {
  const Index width = std::min(most, last - column), after = column + width;
  const Panel panel = Panel::Of(dense, k, depth, column, width);
  if (dense.right_is_transposed) {
    Transpose(panel.source, width, depth, {packed, kPanelWidth});
  } else {
    Pack(panel, packed, dense.right_sums ? dense.right_sums + column : nullptr);
  }
  if (after < last) return Panel::Of(dense, k, depth, after, std::min(most, last - after));
  return Panel::Of(dense, k + depth, PanelDepth(dense.depth - k - depth), first,
                   std::min(most, last - first));
}

inline void MultiplyColumns(const Dense& dense, Index first, Index last) {
  const Floats packed(kPanelDepth * kPanelWidth);
  const Index tiles = (dense.rows + kTileRows - 1) / kTileRows;
  for (Index k = 0, depth; k < dense.depth; k += depth) {
    depth = PanelDepth(dense.depth - k);
    for (Index column = first; column < last; column += kPanelWidth) {
      const Index width = std::min(kPanelWidth, last - column);
      const Panel next = PackPanel(dense, k, depth, column, kPanelWidth, first, last, packed.at(0));
      for (Index tile = 0; tile < tiles; ++tile) {
        const Index row = tile * kTileRows, rows = std::min<Index>(kTileRows, dense.rows - row);
        const Matrix result = dense.result.From(row, column);
        next.Fetch(tile, tiles);
        Panel{result.From(rows), std::min<Index>(kTileRows, dense.rows - row - rows), width}.Fetch(0, 1);
        TileOf<false>(rows, width / kLanes,
                      {dense.left.row(row) + k, dense.left.stride, 1, packed.at(0), kPanelWidth, result.data,
                       result.stride, rows, depth, width, dense.add || k > 0},
                      nullptr);
        for (Index line = 0; dense.bias && k == 0 && line < rows; ++line) {
          for (Index at = 0; at < width; at += kLanes)
            Add(result.row(line) + at, Load(dense.bias + column + at));
        }
      }
    }
  }
}

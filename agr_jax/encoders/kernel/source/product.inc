// Matrix products, in tiles that stay in registers.

constexpr Index kDepthBlock = 128;  // a tile's columns of the right matrix then fit the first cache

// Memory that the code after a product will need. The product fetches a line of it at each turn of its
// inner loop, so that waiting for memory and multiplying overlap.
class Upcoming {
 public:
  void Expect(const float* start, Index floats) { ranges_[count_++] = {start, floats}; }

  // The start of the next `lines` lines, or `idle` when none are left.
  const float* Take(Index lines, const float* idle) {
    while (count_ && ranges_[count_ - 1].floats <= 0) --count_;
    if (!count_) return idle;
    Range& range = ranges_[count_ - 1];
    const float* start = range.start;
    range.floats -= lines * kLine;
    if (range.floats > 0) range.start += lines * kLine;
    return start;
  }

 private:
  struct Range {
    const float* start;
    Index floats;
  } ranges_[4] = {};
  int count_ = 0;
};

// result = left · right, or += with `add`. The rows of `right` and `result` are padded to whole vectors.
struct Product {
  const float* left;
  Index left_row, left_column;  // strides: swapped, they transpose it
  const float* right;
  Index right_row;
  float* result;
  Index result_row;
  Index rows, depth, columns;
  bool add;
};

// Each sum runs over the depth in order, so it is the same in a tile of any shape.
template <bool kFetches, int kRows, int kVectors>
void Tile(const Product& tile, const float* ahead) {
  Vector sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
    for (int at = 0; at < kVectors; ++at) {
      sums[row][at] = tile.add ? Load(tile.result + row * tile.result_row + at * kLanes) : Vector{};
    }
  }
  const Index depth = tile.depth, left_row = tile.left_row, left_column = tile.left_column;
  const Index right_row = tile.right_row, result_row = tile.result_row;
  const float *const left = tile.left, *const right = tile.right;
  float* const result = tile.result;
  for (Index k = 0; k < depth; ++k) {
    if constexpr (kFetches) __builtin_prefetch(ahead + k * kLine, 0, 2);
    Vector weights[kVectors];
#pragma GCC unroll 8
    for (int at = 0; at < kVectors; ++at) weights[at] = Load(right + k * right_row + at * kLanes);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const Vector factor = Splat(left[row * left_row + k * left_column]);
#pragma GCC unroll 8
      for (int at = 0; at < kVectors; ++at) sums[row][at] = MultiplyAdd(factor, weights[at], sums[row][at]);
    }
  }
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
    for (int at = 0; at < kVectors; ++at) Store(result + row * result_row + at * kLanes, sums[row][at]);
  }
}

template <bool kFetches = true, int kRows = kTileRows, int kVectors = kTileVectors>
inline void TileOf(Index rows, Index vectors, const Product& tile, const float* ahead) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return TileOf<kFetches, kRows - 1, kVectors>(rows, vectors, tile, ahead);
  }
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return TileOf<kFetches, kRows, kVectors - 1>(rows, vectors, tile, ahead);
  }
  Tile<kFetches, kRows, kVectors>(tile, ahead);
}

template <int kRows = kWideTileRows>
inline void WideTile([[maybe_unused]] Index rows, [[maybe_unused]] const Product& tile,
                     [[maybe_unused]] const float* ahead) {
  if constexpr (kRows > 0) {
    if (rows < kRows) return WideTile<kRows - 1>(rows, tile, ahead);
    Tile<true, kRows, kTileVectors + 1>(tile, ahead);
  }
}

// The next of the fewest pieces of at most `most` that cover `left`, with no tiny one at the end.
inline Index Piece(Index left, Index most) {
  return left <= most ? left : left < 2 * most ? (left + 1) / 2 : most;
}

inline void Multiply(const Product& whole, Upcoming& upcoming) {
  const Index all_vectors = (whole.columns + kLanes - 1) / kLanes;
  Product tile = whole;
  for (Index k = 0; k < whole.depth; k += tile.depth) {
    tile.depth = Piece(whole.depth - k, kDepthBlock);
    tile.add = whole.add || k > 0;
    for (Index at = 0, vectors; at < all_vectors; at += vectors) {
      // One wider tile is faster than two narrow ones, where there are registers for it.
      const bool wide = kWideTileRows && all_vectors - at == kTileVectors + 1;
      vectors = wide ? kTileVectors + 1 : Piece(all_vectors - at, kTileVectors);
      tile.right = whole.right + k * whole.right_row + at * kLanes;
      for (Index row = 0, rows; row < whole.rows; row += rows) {
        rows = Piece(whole.rows - row, wide ? kWideTileRows : kTileRows);
        tile.left = whole.left + row * whole.left_row + k * whole.left_column;
        tile.result = whole.result + row * whole.result_row + at * kLanes;
        const float* ahead = upcoming.Take(tile.depth, whole.left);
        if (wide) {
          WideTile(rows, tile, ahead);
        } else {
          TileOf(rows, vectors, tile, ahead);
        }
      }
    }
  }
}

inline void Multiply(const Product& whole) {
  Upcoming nothing;
  Multiply(whole, nothing);
}

// The result's rows are as long as the padded ones of `right`.
inline void Multiply(const float* left, Index left_row, Index rows, const Panels& right, float* result,
                     bool add, Upcoming upcoming = {}) {
  for (Index first = 0, width; first < right.columns(); first += width) {
    width = right.Width(first);
    Multiply({left, left_row, 1, right.Panel(first), width, result + first, Padded(right.columns()), rows,
              right.depth(), std::min(width, right.columns() - first), add},
             upcoming);
  }
}

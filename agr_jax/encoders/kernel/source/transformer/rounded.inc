// Large products in 16-bit integers, of which a vector holds twice as many.
//
// Within a block of the depth, each row on the left and each column on the right is scaled to the length
// kLength and rounded. No sum can then overflow, and a product is right to about 3 parts in 10,000.

constexpr float kLength = 32700;
constexpr Index kRoundedWidth = kRoundedVectors * kLanes;
static_assert(Rounded::kDepth == kPanelDepth && kRoundedWidth <= kPanelWidth);

typedef std::uint32_t Words __attribute__((vector_size(sizeof(Vector))));

// Two vectors, rounded, as the halves of each lane. They are stored as if they were floats.
inline Vector Paired(Vector low, Vector high) {
  const Vector rounder = Splat(0x1.8p23f);  // the sum's low bits are the nearest integer
  return (Vector)(((Words)(low + rounder) & 0xffff) | (Words)(high + rounder) << 16);
}

inline float StepOf(float squares) { return std::sqrt(squares + 1e-30f) / kLength; }

inline void RoundRows(const Dense& dense, Index first, Index count, const Rounded& rounded) {
  for (Index row = first; row < first + count; ++row) {
    for (Index k = 0, block = 0, depth; k < dense.depth; k += depth, ++block) {
      depth = PanelDepth(dense.depth - k);
      const float* const from = dense.left.row(row) + k;
      const auto values = [&](Index at) {
        if (at + kLanes <= depth) return Load(from + at);
        return at < depth ? Only(FirstLanes(depth - at), Load(from + at)) : Vector{};
      };
      Vector squares[2] = {};
      for (Index at = 0; at < depth; at += 2 * kLanes) {
        for (int half = 0; half < 2; ++half) {
          const Vector value = values(at + half * kLanes);
          squares[half] = MultiplyAdd(value, value, squares[half]);
        }
      }
      float* const to = rounded.Row(block, row);
      const float factor = 1 / (to[Rounded::kStep] = StepOf(Sum(squares[0] + squares[1])));
      for (Index at = 0; at < depth; at += 2 * kLanes) {
        Store(to + at / 2, Paired(factor * values(at), factor * values(at + kLanes)));
      }
    }
  }
}

// From a packed panel, whose rows are zero from `depth` to twice `pairs`. A last row has the steps.
inline void RoundColumns(const float* panel, Index pairs, Index width, float* rounded) {
  for (Index column = 0; column < width; column += kLanes) {
    const auto values = [&](Index k) { return Load(panel + k * kPanelWidth + column); };
    Vector squares[4] = {}, steps;
    for (Index k = 0; k < 2 * pairs; k += 4) {
      for (int at = 0; at < 4; ++at) squares[at] = MultiplyAdd(values(k + at), values(k + at), squares[at]);
    }
    squares[0] += squares[1] + squares[2] + squares[3];
    for (int lane = 0; lane < kLanes; ++lane) steps[lane] = StepOf(squares[0][lane]);
    Store(rounded + pairs * kRoundedWidth + column, steps);
    const Vector factors = 1.f / steps;
    for (Index pair = 0; pair < pairs; ++pair) {
      const Index k = pair + pair / kLanes * kLanes;
      Store(rounded + pair * kRoundedWidth + column,
            Paired(factors * values(k), factors * values(k + kLanes)));
    }
  }
}

// Not inlined, so that the loop has all the registers.
template <int kRows, int kVectors>
__attribute__((noinline)) void SumPairs(const float* left, const float* right, Index pairs, Integers* found) {
  Integers sums[kRows * kVectors];
#pragma GCC unroll 24
  for (int at = 0; at < kRows * kVectors; ++at) sums[at] = Integers{};
  const float* const end = left + pairs;
  do {
    Integers weights[kVectors];
#pragma GCC unroll 8
    for (int at = 0; at < kVectors; ++at) weights[at] = (Integers)Load(right + at * kLanes);
#pragma GCC unroll 24
    for (int at = 0; at < kRows * kVectors; ++at) {
      std::int32_t both;
      std::memcpy(&both, left + at / kVectors * Rounded::kStride, sizeof both);
      sums[at] = AddPairs(sums[at], both - Integers{}, weights[at % kVectors]);
    }
    right += kRoundedWidth;
  } while (++left < end);
#pragma GCC unroll 24
  for (int at = 0; at < kRows * kVectors; ++at) found[at] = sums[at];
}

// result = start + left · right. The rows of `start` are those of the result, or all one bias.
template <int kRows = kRoundedRows, int kVectors = kRoundedVectors>
inline void RoundedTile(Index rows, Index vectors, const float* left, const float* right, Index pairs,
                        Matrix start, Matrix result) {
  if constexpr (kRows > 1) {
    if (rows < kRows)
      return RoundedTile<kRows - 1, kVectors>(rows, vectors, left, right, pairs, start, result);
  }
  if constexpr (kVectors > 1) {
    if (vectors < kVectors)
      return RoundedTile<kRows, kVectors - 1>(rows, vectors, left, right, pairs, start, result);
  }
  Integers sums[kRows * kVectors];
  SumPairs<kRows, kVectors>(left, right, pairs, sums);
#pragma GCC unroll 24
  for (int at = 0; at < kRows * kVectors; ++at) {
    const int row = at / kVectors, column = at % kVectors * kLanes;
    const Vector step =
        left[row * Rounded::kStride + Rounded::kStep] * Load(right + pairs * kRoundedWidth + column);
    Store(result.row(row) + column,
          MultiplyAdd(__builtin_convertvector(sums[at], Vector), step, Load(start.row(row) + column)));
  }
}

inline void MultiplyRounded(const Dense& dense, const Rounded& left, Index first, Index last) {
  const Floats packed(kPanelDepth * kPanelWidth), right((kPanelDepth / 2 + 1) * kRoundedWidth);
  const Floats zeros = Floats::Zeros(kRoundedWidth);
  const Index tiles = (dense.rows + kRoundedRows - 1) / kRoundedRows;
  for (Index k = 0, block = 0, depth; k < dense.depth; k += depth, ++block) {
    depth = PanelDepth(dense.depth - k);
    const Index pairs = (depth + 2 * kLanes - 1) / (2 * kLanes) * kLanes;
    std::fill(packed.at(depth * kPanelWidth), packed.at(2 * pairs * kPanelWidth), 0.f);
    for (Index column = first; column < last; column += kRoundedWidth) {
      const Index width = std::min(kRoundedWidth, last - column);
      const Panel next = PackPanel(dense, k, depth, column, kRoundedWidth, first, last, packed.at(0));
      RoundColumns(packed.at(0), pairs, width, right.at(0));
      const Matrix bias{dense.bias ? const_cast<float*>(dense.bias) + column : zeros.at(0), 0};
      for (Index tile = 0; tile < tiles; ++tile) {
        const Index row = tile * kRoundedRows, rows = std::min<Index>(kRoundedRows, dense.rows - row);
        const Matrix result = dense.result.From(row, column);
        next.Fetch(tile, tiles);
        Panel{result, rows, width}.Fetch(0, 1);
        RoundedTile(rows, width / kLanes, left.Row(block, row), right.at(0), pairs,
                    dense.add || k > 0 ? result : bias, result);
      }
    }
  }
}

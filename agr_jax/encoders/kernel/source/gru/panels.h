// A matrix of weights, in the order in which a product reads it.
#pragma once

#include "../floats.h"

namespace agr {

// Columns are cut into panels, and a panel's rows lie end to end. The last takes in one line that is left
// over.
class Panels {
 public:
  static constexpr Index kWidth = 3 * kLine;

  Panels() = default;
  Panels(Index depth, Index columns)
      : depth_(depth), columns_(columns), data_(Floats::Zeros(depth * Padded(columns))) {}

  Index depth() const { return depth_; }
  Index columns() const { return columns_; }
  // Of the panel that starts at this column.
  Index Width(Index first) const {
    return Padded(columns_) - first <= kWidth + kLine ? Padded(columns_) - first : kWidth;
  }
  float* Panel(Index first) const { return data_.at(first * depth_); }

  void SetRow(Index row, const float* padded) {
    for (Index first = 0; first < columns_; first += Width(first)) {
      Copy(padded + first, Width(first), Panel(first) + row * Width(first));
    }
  }

 private:
  Index depth_ = 0, columns_ = 0;
  Floats data_;
};

}  // namespace agr

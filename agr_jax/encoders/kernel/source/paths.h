// The vector code, compiled once for each instruction set.
#pragma once

#include "gru/group.h"
#include "transformer/operations.h"

namespace agr {

struct Path {
  const char* name;
  void (*project)(const float* words, Index rows, const Panels& input, float* projected);
  // The GRU's passes over one group. `saved` is null where no backward pass follows.
  void (*forward)(const Reading&, const Group&, const Matrices&, float* features, float* saved);
  void (*backward)(const Reading&, const Group&, const Matrices& transposed, const float* saved,
                   const float* d_features, const Gradients&, const Sums&);
  Operations transformer;
};

// Those that this processor can run, fastest first.
const std::vector<Path>& Paths();

}  // namespace agr

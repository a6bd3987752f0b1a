// The three passes over a whole batch: weights are laid out once, and the groups are shared among threads.
#pragma once

#include "../workers.h"

namespace agr {

// Leaves word · input for each distinct word. A mask only scales it, so all readings share it.
void Project(const Workers&, const Sizes&, const float* valid, const float* words, const float* input,
             float* projected);
void Forward(const Workers&, const Reading&, float* features, float* saved);
void Backward(const Workers&, const Reading&, const float* saved, const float* d_features, const Gradients&);

}  // namespace agr

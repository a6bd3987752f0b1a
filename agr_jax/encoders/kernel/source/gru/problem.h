// What the kernel is given. B texts, T tokens, D vector size, H hidden units a direction.
// A side is a direction: 0 reads forwards. Gates are ordered reset, update, candidate.
#pragma once

#include <array>

#include "panels.h"

namespace agr {

struct Sizes {
  Index texts, width, vector, hidden;

  // The strides of rows.
  Index state_row() const { return Padded(hidden); }
  Index gate_row() const { return Padded(3 * hidden); }
  Index word_row() const { return Padded(vector); }

  // A gate row has each gate's whole lines, and then what is left of the three. So only their sum is padded,
  // and yet nearly every vector is aligned.
  Index whole_lines() const { return hidden / kLine * kLine; }
  Index GateColumn(Index gate, Index unit) const {
    const Index whole = whole_lines();
    return unit < whole ? gate * whole + unit : 2 * whole + gate * (hidden - whole) + unit;
  }

  // The two arrays that only the kernel reads. Rows that are not needed are never touched.
  Index projected_per_text() const { return Padded(width) + 2 * width * gate_row() + kLine; }
  Index saved_per_text() const { return (2 * width * 5 + 2) * state_row() + Padded(4 * width); }

  // `projected` starts with [B, T] int32: the number of each token's word among the batch's distinct ones.
  Index ProjectedRow(int side, Index word) const {
    return texts * Padded(width) + (side * texts * width + word) * gate_row();
  }
};

// One reading of a batch under a mask.
struct Reading {
  Sizes sizes;
  bool pooled;             // features are [B, 2H] maxima, and otherwise [B, T, 2H]
  const float* valid;      // [B, T]
  const float* projected;  // words · input, from Project
  const float* words;      // [B, T, D]
  const float* mask;       // [B, T] scales each word
  const float* kept;       // [B, T] scales each new state
  const float* input;      // [2, 3, D, H]
  const float* recurrent;  // [2, 3, H, H]
  const float* bias;       // [2, 4, B, H]: the three gates', then the candidate's recurrent bias
  const float* scale;      // [2H]
  const float* shift;      // [2H]

  std::int32_t Word(Index place) const { return reinterpret_cast<const std::int32_t*>(projected)[place]; }
  const float* Projected(int side, Index place) const {
    return projected + sizes.ProjectedRow(side, Word(place));
  }
};

using Sides = std::array<Panels, 2>;

struct Matrices {
  Sides input;      // [D, 3H], or transposed
  Sides recurrent;  // [H, 3H], or transposed
};

// Each has the shape of its namesake. Those that are not wanted are null; the five weights go together.
struct Gradients {
  float *words, *mask, *input, *recurrent, *bias, *scale, *shift;
};

// One group's share of the sums over texts. Groups are added in order, so threads change no result.
struct Sums {
  Floats input, recurrent;  // [2, D or H, gate_row]
  Floats scale, shift;      // [2, state_row]
};

}  // namespace agr

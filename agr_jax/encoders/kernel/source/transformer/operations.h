// The operations that a transformer's layer is made of. Each works on a part, so that threads can share it.
// Every width is a multiple of kLine.
#pragma once

#include <vector>

#include "../floats.h"

namespace agr {

struct Matrix {
  float* data;
  Index stride;

  float* row(Index number) const { return data + number * stride; }
  Matrix From(Index first_row, Index first_column = 0) const {
    return {row(first_row) + first_column, stride};
  }
};

// result = left · right + bias, or += with `add`.
struct Dense {
  Matrix left, right, result;
  Index rows, depth, columns;
  bool add = false;
  bool right_is_transposed = false;
  const float* bias = nullptr;
  float* right_sums = nullptr;  // if given, gains the sum of each column of `right`
};

// The left matrix of a product in 16-bit integers, by blocks of the depth. rounded.inc says how.
struct Rounded {
  static constexpr Index kDepth = 384, kStep = kDepth / 2, kStride = kStep + kLine;  // a row ends in its step

  Index rows;
  Floats memory;

  explicit Rounded(const Dense& dense)
      : rows(dense.rows), memory((dense.depth + kDepth - 1) / kDepth * rows * kStride) {}
  float* Row(Index block, Index row) const { return memory.at((block * rows + row) * kStride); }
};

// LayerNorm. A row of `standard` is followed by the factor that gave it unit variance.
struct Normalized {
  Matrix standard;
  const float *scale, *shift;
  Index width;
  float epsilon;
};

// One head's attention within one passage.
struct Head {
  Matrix query, key, value;
  const float* log_weights;  // to base 2, and added to each key's scores
  Index rows, size;
  float* scratch;  // of ScratchSize floats

  static constexpr Index kQueries = 48;  // at a time, so that their scores stay in cache
  static Index ScratchSize(Index rows, Index size) { return (2 * size + 2 * kQueries + 1) * Padded(rows); }
};

struct Operations {
  void (*transpose)(Matrix from, Index rows, Index columns, Matrix to);  // pads the rows of `to` with zeros
  void (*multiply_columns)(const Dense&, Index first, Index last);
  // Of `standard` + `residual`, which may be null.
  void (*normalize)(const Normalized&, Index rows, Matrix residual, Matrix result);
  void (*normalize_backward)(const Normalized&, Index rows, Matrix d);  // in place
  void (*norm_sums)(const Normalized&, Index rows, Matrix d, float* d_scale, float* d_shift);
  void (*gelu)(Matrix input, Index rows, Index width, Matrix result);
  // Turns `d` in place, and gives the result of `gelu` again.
  void (*gelu_backward)(Matrix input, Index rows, Index width, Matrix d, Matrix result);
  void (*attend)(const Head&, Matrix context);
  // Writes the three matrices of `d`, and adds to `d_log_weights`, which are to base e.
  void (*attend_backward)(const Head&, Matrix d_context, const Head& d, float* d_log_weights);
  // Null on a processor whose floats are as fast.
  void (*round_rows)(const Dense&, Index first, Index count, const Rounded&) = nullptr;
  void (*multiply_rounded)(const Dense&, const Rounded& left, Index first, Index last) = nullptr;
};

}  // namespace agr

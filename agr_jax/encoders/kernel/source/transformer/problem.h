// What the transformer is given. B texts, T words or pieces, F features. transformer/network.py is its model.
#pragma once

#include <array>

#include "operations.h"

namespace agr {

struct Dimensions {
  Index texts, length;
  Index width, heads, inner;
  Index frozen, tuned;  // layers
  Index pieces, positions, first_position, kinds;
  Index window;
  Index capacity;  // the rows whose forward pass can be saved. The backward pass computes the others again
  Index first_pooled, end_pooled;  // the positions of a passage that a pooled sum takes

  // Rows are a line longer than their values, or those of a tile would compete for one set of the cache.
  Index row() const { return width + kLine; }
  Index inner_row() const { return inner + kLine; }
  Index saved_row() const { return 8 * row() + inner_row(); }  // for each layer
};

enum Part { kQuery, kKey, kValue, kMixing, kAttentionNorm, kUp, kDown, kOutputNorm, kParts };

struct Affine {
  float *factors, *bias;  // a matrix, or a norm's scale
};
using Layer = std::array<Affine, kParts>;

// One batch under one mask.
struct Texts {
  Dimensions sizes;
  bool pooled;                   // sums are [B, F], and otherwise [B, T, F]
  const float *mask, *segments;  // [B, T] by word
  const std::int32_t *ids, *owners, *frames, *kinds;
  const float* shifts;  // [B, F]
  const float *piece_table, *position_table, *kind_table, *embedding_scale, *embedding_shift;
  float epsilon;
  std::vector<Layer> layers;  // only read
  Index first_saved;          // the lowest layer that the backward pass reaches
  bool may_round = false;     // whether the large products may be in 16-bit integers
};

// Those that are not wanted are null or empty.
struct TextGradients {
  float *mask, *shifts;
  std::vector<Layer> tuned;
};

}  // namespace agr

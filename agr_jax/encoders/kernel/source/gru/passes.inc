// The whole encoder for one group of texts.

// clang-format off
#include "scan.inc"
#include "word_gradients.inc"
#include "scan_backward.inc"
#include "features.inc"
// clang-format on

inline void Forward(const Reading& reading, const Group& group, const Matrices& matrices, float* features,
                    float* all_saved) {
  const Index side_size = group.rows() * reading.sizes.state_row();
  const Floats unsaved(all_saved ? 0 : 2 * side_size), moments(all_saved ? 0 : 4 * group.rows());
  const Saved saved = all_saved ? Saved::Within(all_saved, reading.sizes, group)
                                : Saved{nullptr,
                                        {unsaved.at(0), unsaved.at(side_size)},
                                        {moments.at(0), moments.at(2 * group.rows())},
                                        {}};
  for (int side : {0, 1}) Scan(reading, group, side, matrices, saved);
  if (reading.pooled) {
    PooledFeatures(reading, group, saved, features);
  } else {
    TokenFeatures(reading, group, saved, features);
  }
}

inline void Backward(const Reading& reading, const Group& group, const Matrices& transposed,
                     const float* all_saved, const float* d_features, const Gradients& gradients,
                     const Sums& sums) {
  const Sizes& sizes = reading.sizes;
  const Index text_size = sizes.width * sizes.vector;
  const Saved saved = Saved::Within(const_cast<float*>(all_saved), sizes, group);
  for (Index text : group.texts) {
    if (gradients.mask) std::fill_n(gradients.mask + text * sizes.width, sizes.width, 0.f);
    if (gradients.words) std::fill_n(gradients.words + text * text_size, text_size, 0.f);
  }
  StateGradients d_states(group.rows(), sizes.state_row());
  FeaturesBackward(reading, group, saved, d_features, d_states, sums);
  for (int side : {0, 1}) {
    ScanBackward(reading, group, side, transposed, saved, d_states, gradients, sums);
  }
}

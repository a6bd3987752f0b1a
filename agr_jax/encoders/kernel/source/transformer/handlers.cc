// The transformer's calls from XLA.
#include "../calls.h"
#include "batch.h"

namespace agr {
namespace {

// Bits of the `options` attribute, as in transformer/native.py.
enum Options : Index { kPooled = 1, kMaskWanted = 2, kShiftsWanted = 4, kWeightsWanted = 8, kRounded = 16 };
constexpr Index kInputsWanted = kMaskWanted | kShiftsWanted, kAnyWanted = kInputsWanted | kWeightsWanted;

Dimensions DimensionsOf(const Shape& n) {
  if (n.size() != 15) throw std::invalid_argument(kBadSizes);
  const Dimensions s{n[0], n[1], n[2],  n[3],  n[4],  n[5],  n[6], n[7],
                     n[8], n[9], n[10], n[11], n[12], n[13], n[14]};
  if (std::min({s.width, s.heads, s.inner, s.frozen + s.tuned, s.pieces, s.positions}) < 1 ||
      s.width % (s.heads * kLine) || s.inner % kLine) {
    throw std::invalid_argument(kBadSizes);
  }
  return s;
}

// Appends `count` layers. `next` gives the next array of a shape, which has a weight of each of them.
template <typename Next>
void AddStack(const Dimensions& s, Index count, std::vector<Layer>& layers, Next next) {
  const Index before = layers.size();
  layers.resize(before + count);
  for (int part = 0; count && part < kParts; ++part) {
    const Index inputs = Inputs(s, part), outputs = Outputs(s, part);
    float* const factors = next(inputs ? Shape{count, inputs, outputs} : Shape{count, outputs});
    float* const bias = next(Shape{count, outputs});
    for (Index at = 0; at < count; ++at) {
      layers[before + at][part] = {factors + at * std::max<Index>(inputs, 1) * outputs, bias + at * outputs};
    }
  }
}

Texts TextsOf(Arrays& arrays, const Dimensions& s, Index options) {
  const Shape batch{s.texts, s.length};
  Texts texts{s,
              bool(options & kPooled),
              arrays.Argument("mask", batch),
              arrays.Argument("segments", batch),
              arrays.Argument<std::int32_t>("ids", batch),
              arrays.Argument<std::int32_t>("owners", batch),
              arrays.Argument<std::int32_t>("frames", batch),
              arrays.Argument<std::int32_t>("kinds", {s.texts}),
              arrays.Argument("shifts", {s.texts, s.width}),
              arrays.Argument("the pieces' table", {s.pieces, s.width}),
              arrays.Argument("the positions' table", {s.positions, s.width}),
              s.kinds ? arrays.Argument("the kinds' table", {s.kinds, s.width}) : nullptr,
              arrays.Argument("the embeddings' scale", {s.width}),
              arrays.Argument("the embeddings' shift", {s.width}),
              *arrays.Argument("epsilon", {}),
              {},
              options & kInputsWanted ? 0 : s.frozen,
              bool(options & kRounded)};
  for (Index count : {s.frozen, s.tuned}) {
    AddStack(s, count, texts.layers, [&](const Shape& shape) {
      return const_cast<float*>(arrays.Argument("a layer's weight", shape));
    });
  }
  return texts;
}

Shape SumShape(const Texts& texts) {
  const Dimensions& s = texts.sizes;
  return texts.pooled ? Shape{s.texts, s.width} : Shape{s.texts, s.length, s.width};
}

Shape SavedShape(const Texts& texts) {
  return {texts.sizes.capacity, Index(texts.layers.size()) - texts.first_saved, texts.sizes.saved_row()};
}

void ForwardCall(const Workers& workers, Arrays& arrays, const Shape& sizes, Index options) {
  const Texts texts = TextsOf(arrays, DimensionsOf(sizes), options);
  float* sums = arrays.Result("sums", SumShape(texts));
  Forward(workers, texts, sums, options & kAnyWanted ? arrays.Result("saved", SavedShape(texts)) : nullptr);
}

void BackwardCall(const Workers& workers, Arrays& arrays, const Shape& sizes, Index options) {
  const Dimensions s = DimensionsOf(sizes);
  const Texts texts = TextsOf(arrays, s, options);
  const float* saved = arrays.Argument("saved", SavedShape(texts));
  const float* d_sums = arrays.Argument("the sums' gradient", SumShape(texts));
  const auto result = [&](const Shape& shape) { return arrays.Result("a gradient", shape); };
  TextGradients gradients{options & kMaskWanted ? result({s.texts, s.length}) : nullptr,
                          options & kShiftsWanted ? result({s.texts, s.width}) : nullptr,
                          {}};
  AddStack(s, options & kWeightsWanted ? s.tuned : 0, gradients.tuned, result);
  Backward(workers, texts, saved, d_sums, gradients);
}

}  // namespace
}  // namespace agr

// The rest of the library is hidden.
#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(agr_transformer_forward, agr::Handle<agr::ForwardCall>, agr::Binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(agr_transformer_backward, agr::Handle<agr::BackwardCall>, agr::Binding());

#pragma GCC visibility pop

// The GRU's calls from XLA.
#include "../calls.h"
#include "batch.h"

namespace agr {
namespace {

// Bits of the `options` attribute, as in native.py.
enum Options : Index { kPooled = 1, kSave = 2, kWordsWanted = 4, kMaskWanted = 8, kWeightsWanted = 16 };

Shape FeatureShape(const Sizes& s, Index options) {
  return options & kPooled ? Shape{s.texts, 2 * s.hidden} : Shape{s.texts, s.width, 2 * s.hidden};
}

Reading ReadingOf(Arrays& arrays, const Sizes& s, Index options) {
  const Reading reading{s,
                        bool(options & kPooled),
                        arrays.Argument("valid", {s.texts, s.width}),
                        arrays.Argument("projected", {s.texts, s.projected_per_text()}),
                        arrays.Argument("words", {s.texts, s.width, s.vector}),
                        arrays.Argument("mask", {s.texts, s.width}),
                        arrays.Argument("kept", {s.texts, s.width}),
                        arrays.Argument("input", {2, 3, s.vector, s.hidden}),
                        arrays.Argument("recurrent", {2, 3, s.hidden, s.hidden}),
                        arrays.Argument("bias", {2, 4, s.texts, s.hidden}),
                        arrays.Argument("scale", {2 * s.hidden}),
                        arrays.Argument("shift", {2 * s.hidden})};
  for (Index place = 0, places = s.texts * s.width; place < places; ++place) {
    if (reading.Word(place) < 0 || reading.Word(place) >= places) {
      throw std::invalid_argument("projected must be the result of gru_project");
    }
  }
  return reading;
}

void ProjectCall(const Workers& workers, Arrays& arrays, const Sizes& s, Index) {
  const float* valid = arrays.Argument("valid", {s.texts, s.width});
  const float* words = arrays.Argument("words", {s.texts, s.width, s.vector});
  const float* input = arrays.Argument("input", {2, 3, s.vector, s.hidden});
  Project(workers, s, valid, words, input, arrays.Result("projected", {s.texts, s.projected_per_text()}));
}

void ForwardCall(const Workers& workers, Arrays& arrays, const Sizes& s, Index options) {
  const Reading reading = ReadingOf(arrays, s, options);
  float* features = arrays.Result("features", FeatureShape(s, options));
  Forward(workers, reading, features,
          options & kSave ? arrays.Result("saved", {s.texts, s.saved_per_text()}) : nullptr);
}

void BackwardCall(const Workers& workers, Arrays& arrays, const Sizes& s, Index options) {
  const Reading reading = ReadingOf(arrays, s, options);
  const float* saved = arrays.Argument("saved", {s.texts, s.saved_per_text()});
  const float* d_features = arrays.Argument("the features' gradient", FeatureShape(s, options));
  const auto result = [&](Index wanted, const Shape& shape) {
    return options & wanted ? arrays.Result("a gradient", shape) : nullptr;
  };
  const Gradients gradients{result(kWordsWanted, {s.texts, s.width, s.vector}),
                            result(kMaskWanted, {s.texts, s.width}),
                            result(kWeightsWanted, {2, 3, s.vector, s.hidden}),
                            result(kWeightsWanted, {2, 3, s.hidden, s.hidden}),
                            result(kWeightsWanted, {2, 4, s.texts, s.hidden}),
                            result(kWeightsWanted, {2 * s.hidden}),
                            result(kWeightsWanted, {2 * s.hidden})};
  Backward(workers, reading, saved, d_features, gradients);
}

template <void (*kCall)(const Workers&, Arrays&, const Sizes&, Index)>
void WithSizes(const Workers& workers, Arrays& arrays, const Shape& given, Index options) {
  if (given.size() != 4 || given[2] < 1 || given[3] < 1) throw std::invalid_argument(kBadSizes);
  kCall(workers, arrays, {given[0], given[1], given[2], given[3]}, options);
}

}  // namespace
}  // namespace agr

// The rest of the library is hidden.
#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(agr_gru_project, agr::Handle<agr::WithSizes<agr::ProjectCall>>, agr::Binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(agr_gru_forward, agr::Handle<agr::WithSizes<agr::ForwardCall>>, agr::Binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(agr_gru_backward, agr::Handle<agr::WithSizes<agr::BackwardCall>>,
                              agr::Binding());

#pragma GCC visibility pop

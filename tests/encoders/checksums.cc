// Runs the kernel without JAX, so that it can run on an emulated processor. For each instruction set it
// prints a weighted sum of each result. .ci/kernel compares them with those of the path that pytest has
// checked.
#include <cmath>
#include <cstdio>

#include "gru/batch.h"
#include "transformer/batch.h"

using agr::Index;
using Array = std::vector<float>;

Array Wave(Index count, double frequency) {
  Array values(count);
  for (Index at = 0; at < count; ++at) values[at] = 0.3 * std::sin(frequency * at * at + 1);
  return values;
}

void PrintSum(const Array& values) {
  double sum = 0;
  for (size_t at = 0; at < values.size(); ++at) sum += (1 + at % 7) * std::abs(values[at]);
  std::printf(" %.9g", sum);
}

// One frozen layer and one tuned, over texts of three pieces a word that need two windows.
void PrintTransformer(const agr::Workers& workers) {
  constexpr Index kTexts = 3, kLength = 40, kWidth = 32, kInner = 80, kPlaces = kTexts * kLength;
  const agr::Dimensions sizes{kTexts, kLength, kWidth, 2, kInner, 1, 1, 50, 30, 0, 2, 24, kPlaces, 1, 24};
  std::vector<std::int32_t> ids(kPlaces), owners(kPlaces), frames(kPlaces), kinds(kTexts, 1);
  for (Index at = 0; at < kPlaces; ++at) {
    ids[at] = at * 7 % 50;
    owners[at] = at % kLength < 35 ? at % kLength / 3 : -1;
    frames[at] = at % kLength < 3 ? 1 : -1;
  }
  Array mask = Wave(kPlaces, 1), segments(kPlaces), table = Wave(50 * kWidth, 2),
        factors = Wave(kWidth * kInner, 3);
  for (float& shown : mask) shown += 0.25f;
  Array sums(kTexts * kWidth), saved(kPlaces * 2 * sizes.saved_row()), d_mask(kPlaces),
      d_shifts(kTexts * kWidth);
  std::vector<Array> d_weights(2 * agr::kParts, Array(kWidth * kInner));
  agr::Layer layer, d_layer;
  for (int part = 0; part < agr::kParts; ++part) {
    layer[part] = {factors.data(), table.data() + part};
    d_layer[part] = {d_weights[2 * part].data(), d_weights[2 * part + 1].data()};
  }
  const float* const any = table.data();
  const agr::Texts texts{sizes,      true,          mask.data(),   segments.data(),
                         ids.data(), owners.data(), frames.data(), kinds.data(),
                         any,        any,           any,           any,
                         any,        any,           1e-5f,         {layer, layer},
                         0};
  agr::Forward(workers, texts, sums.data(), saved.data());
  agr::Backward(workers, texts, saved.data(), any, {d_mask.data(), d_shifts.data(), {d_layer}});
  for (const Array& each : {sums, d_mask, d_shifts}) PrintSum(each);
  for (int part = 0; part < agr::kParts; ++part) PrintSum(d_weights[2 * part]);
}

int main() {
  constexpr Index kTexts = 19, kWidth = 21, kVector = 13, kHidden = 37, kTokens = kTexts * kWidth;
  const agr::Sizes sizes{kTexts, kWidth, kVector, kHidden};
  Array valid(kTokens);
  for (Index at = 0; at < kTokens; ++at) valid[at] = at % kWidth < at / kWidth * 5 % (kWidth + 1);
  const Array words = Wave(kTokens * kVector, 1), mask = Wave(kTokens, 2),
              input = Wave(6 * kVector * kHidden, 3);
  const Array recurrent = Wave(6 * kHidden * kHidden, 4), bias = Wave(8 * kTexts * kHidden, 5),
              scale = Wave(2 * kHidden, 6);
  for (const agr::Path& path : agr::Paths()) {
    const agr::Workers workers{path, 1, nullptr};
    Array projected(kTexts * sizes.projected_per_text()), saved(kTexts * sizes.saved_per_text());
    agr::Project(workers, sizes, valid.data(), words.data(), input.data(), projected.data());
    std::printf("%s", path.name);
    for (bool pooled : {false, true}) {
      const agr::Reading reading{sizes,        pooled,       valid.data(), projected.data(), words.data(),
                                 mask.data(),  valid.data(), input.data(), recurrent.data(), bias.data(),
                                 scale.data(), scale.data()};
      Array features((pooled ? kTexts : kTokens) * 2 * kHidden),
          d[] = {words, mask, input, recurrent, bias, scale, scale};
      agr::Forward(workers, reading, features.data(), saved.data());
      agr::Backward(
          workers, reading, saved.data(), Wave(features.size(), 7).data(),
          {d[0].data(), d[1].data(), d[2].data(), d[3].data(), d[4].data(), d[5].data(), d[6].data()});
      PrintSum(features);
      for (const Array& gradient : d) PrintSum(gradient);
    }
    PrintTransformer(workers);
    std::printf("\n");
  }
}

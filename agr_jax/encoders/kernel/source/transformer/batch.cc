#include "batch.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "layer.h"

namespace agr {
namespace {

// Where a bundle's activations lie, for the layers that the backward pass reaches.
struct Memory {
  const Texts& texts;
  Index rows;
  float* start;

  static Index PerRow(const Texts& texts) {
    return (texts.layers.size() - texts.first_saved) * texts.sizes.saved_row();
  }
  Activations Of(Index layer) const {
    return Activations::Within(start + (layer - texts.first_saved) * rows * texts.sizes.saved_row(),
                               texts.sizes, rows);
  }
};

// Calls `use` with each bundle, and its part of `saved` if that has room for it.
template <typename Use>
void ForEachBundle(const Texts& texts, float* saved, Use use) {
  Index rows = 0;
  for (const Bundle& bundle : Bundles(texts)) {
    const bool fits = saved && rows + bundle.rows() <= texts.sizes.capacity;
    use(bundle, Memory{texts, bundle.rows(), fits ? saved + rows * Memory::PerRow(texts) : nullptr});
    rows += bundle.rows();
  }
}

void AddScaled(const float* __restrict from, float factor, Index count, float* __restrict to) {
  for (Index at = 0; at < count; ++at) to[at] += factor * from[at];
}

// Indices are clamped, as JAX clamps them.
void Embed(const Texts& texts, const Bundle& bundle, const LayerPasses& passes, Matrix scratch,
           Matrix result) {
  const Dimensions& sizes = texts.sizes;
  const Index width = sizes.width;
  const auto looked_up = [&](const float* table, Index index, Index size) {
    return table + std::clamp<Index>(index, 0, size - 1) * width;
  };
  for (Index row = 0; row < bundle.rows(); ++row) {
    const Slot& slot = bundle.slots[row];
    Copy(looked_up(texts.piece_table, slot.id, sizes.pieces), width, scratch.row(row));
    AddScaled(looked_up(texts.position_table, slot.position + sizes.first_position, sizes.positions), 1,
              width, scratch.row(row));
    if (sizes.kinds)
      AddScaled(looked_up(texts.kind_table, slot.kind, sizes.kinds), 1, width, scratch.row(row));
  }
  passes.Normalize({const_cast<float*>(texts.embedding_scale), const_cast<float*>(texts.embedding_shift)},
                   scratch, {}, result);
  for (Index row = 0; row < bundle.rows(); ++row) {
    AddScaled(texts.shifts + bundle.slots[row].text * width, 1, width, result.row(row));
  }
}

// Leaves the last layer's states in the `input` of `unsaved`.
void Read(const Texts& texts, const Bundle& bundle, const LayerPasses& passes, const Memory& memory,
          const Activations& unsaved) {
  const Index layers = texts.layers.size();
  const auto of = [&](Index layer) {
    return memory.start && texts.first_saved <= layer && layer < layers ? memory.Of(layer) : unsaved;
  };
  Embed(texts, bundle, passes, unsaved.output, of(0).input);
  for (Index layer = 0; layer < layers; ++layer)
    passes.Forward(texts.layers[layer], of(layer), of(layer + 1).input);
}

// The row of the sums that a slot adds to, or kNoWord.
Index Target(const Texts& texts, const Slot& slot) {
  const Dimensions& sizes = texts.sizes;
  if (!texts.pooled) return slot.word == kNoWord ? kNoWord : slot.text * sizes.length + slot.word;
  return sizes.first_pooled <= slot.position && slot.position < sizes.end_pooled ? slot.text : kNoWord;
}

// A pooled sum is weighted by the mask, so a word's gradient there is its states times the sum's.
void AddPooledMaskGradient(const Texts& texts, const Bundle& bundle, Matrix standard, const float* d_sums,
                           float* d_mask) {
  const Affine& norm = texts.layers.back()[kOutputNorm];
  for (Index row = 0; row < bundle.rows(); ++row) {
    const Slot& slot = bundle.slots[row];
    if (slot.word == kNoWord || Target(texts, slot) == kNoWord) continue;
    for (Index at = 0; at < texts.sizes.width; ++at) {
      const float state = standard.row(row)[at] * norm.factors[at] + norm.bias[at];
      d_mask[slot.text * texts.sizes.length + slot.word] +=
          state * d_sums[slot.text * texts.sizes.width + at];
    }
  }
}

// XLA maps `saved` anew for each call, and faulting it in by small pages takes a fifth of the call.
void AskForLargePages([[maybe_unused]] float* start, [[maybe_unused]] Index floats) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t kLarge = 1 << 21;
  const auto first = (reinterpret_cast<std::uintptr_t>(start) + kLarge - 1) / kLarge * kLarge,
             end = reinterpret_cast<std::uintptr_t>(start + floats) / kLarge * kLarge;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

void Clear(const Dimensions& sizes, const TextGradients& gradients, bool matrices) {
  if (gradients.mask) std::fill_n(gradients.mask, sizes.texts * sizes.length, 0.f);
  if (gradients.shifts) std::fill_n(gradients.shifts, sizes.texts * sizes.width, 0.f);
  for (const Layer& layer : gradients.tuned) {
    for (int part = 0; part < kParts; ++part) {
      const Index inputs = Inputs(sizes, part), outputs = Outputs(sizes, part);
      std::fill_n(layer[part].bias, outputs, 0.f);
      std::fill_n(layer[part].factors, inputs ? matrices * inputs * outputs : outputs, 0.f);
    }
  }
}

}  // namespace

void Forward(const Workers& workers, const Texts& texts, float* sums, float* saved) {
  const Dimensions& sizes = texts.sizes;
  if (saved) AskForLargePages(saved, sizes.capacity * Memory::PerRow(texts));
  std::fill_n(sums, sizes.texts * (texts.pooled ? 1 : sizes.length) * sizes.width, 0.f);
  ForEachBundle(texts, saved, [&](const Bundle& bundle, const Memory& memory) {
    const Floats scratch(bundle.rows() * sizes.saved_row());
    const Activations unsaved = Activations::Within(scratch.at(0), sizes, bundle.rows());
    Read(texts, bundle, LayerPasses(workers, texts, bundle), memory, unsaved);
    for (Index row = 0; row < bundle.rows(); ++row) {
      const Slot& slot = bundle.slots[row];
      if (Target(texts, slot) == kNoWord) continue;
      AddScaled(unsaved.input.row(row), texts.pooled ? slot.weight : 1, sizes.width,
                sums + Target(texts, slot) * sizes.width);
    }
  });
}

void Backward(const Workers& workers, const Texts& texts, const float* saved, const float* d_sums,
              const TextGradients& gradients) {
  const Dimensions& sizes = texts.sizes;
  const Index layers = texts.layers.size(), width = sizes.width;
  bool begun = false;  // the first bundle writes the matrices, which are too large to clear for nothing
  Clear(sizes, gradients, false);
  ForEachBundle(texts, const_cast<float*>(saved), [&](const Bundle& bundle, Memory memory) {
    const Index rows = bundle.rows();
    const LayerPasses passes(workers, texts, bundle);
    const Floats again(memory.start ? 0 : rows * (Memory::PerRow(texts) + sizes.saved_row()));
    if (!memory.start) {
      memory.start = again.at(rows * sizes.saved_row());
      Read(texts, bundle, passes, memory, Activations::Within(again.at(0), sizes, rows));
    }
    const Floats d_states = Floats::Zeros(rows * sizes.row()),
                 d_log_weights = Floats::Zeros(sizes.heads * rows);
    const Matrix d{d_states.at(0), sizes.row()};
    for (Index row = 0; row < rows; ++row) {
      const Slot& slot = bundle.slots[row];
      if (Target(texts, slot) == kNoWord) continue;
      AddScaled(d_sums + Target(texts, slot) * width, texts.pooled ? slot.weight : 1, width, d.row(row));
    }
    if (gradients.mask && texts.pooled)
      AddPooledMaskGradient(texts, bundle, memory.Of(layers - 1).output, d_sums, gradients.mask);
    for (Index layer = layers - 1; layer >= texts.first_saved; --layer) {
      const bool learns = !gradients.tuned.empty() && layer >= sizes.frozen;
      passes.Backward(texts.layers[layer], memory.Of(layer), d,
                      learns ? &gradients.tuned[layer - sizes.frozen] : nullptr, begun, d_log_weights.at(0));
    }
    for (Index row = 0; row < rows; ++row) {
      const Slot& slot = bundle.slots[row];
      if (gradients.shifts) AddScaled(d.row(row), 1, width, gradients.shifts + slot.text * width);
      for (Index head = 0; gradients.mask && slot.word != kNoWord && head < sizes.heads; ++head) {
        gradients.mask[slot.text * sizes.length + slot.word] +=
            *d_log_weights.at(head * rows + row) / slot.weight;
      }
    }
    begun = true;
  });
  if (!begun) Clear(sizes, gradients, true);
}

}  // namespace agr

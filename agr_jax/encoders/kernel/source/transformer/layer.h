// One layer over one bundle, forwards and backwards. Threads share each operation and change no result.
#pragma once

#include <cmath>
#include <optional>

#include "../workers.h"
#include "bundles.h"

namespace agr {

// What a layer's forward pass leaves for its backward pass.
struct Activations {
  Matrix input, query, key, value, context, mixed, middle, output, inner;

  static Activations Within(float* memory, const Dimensions& sizes, Index rows) {
    const auto part = [&](Index number) { return Matrix{memory + number * rows * sizes.row(), sizes.row()}; };
    return {part(0), part(1), part(2),
            part(3), part(4), part(5),
            part(6), part(7), {part(8).data, sizes.inner_row()}};
  }
};

class LayerPasses {
 public:
  LayerPasses(const Workers& workers, const Texts& texts, const Bundle& bundle)
      : workers_(workers),
        run_(workers.path.transformer),
        sizes_(texts.sizes),
        epsilon_(texts.epsilon),
        rounds_(texts.may_round && run_.round_rows),
        bundle_(bundle),
        rows_(bundle.rows()),
        log_weights_(rows_),
        activated_(rows_ * sizes_.inner_row()),
        heads_(sizes_.heads * HeadScratch()) {
    for (Index row = 0; row < rows_; ++row) *log_weights_.at(row) = std::log2(bundle.slots[row].weight);
  }

  // `result` may be the layer's own input.
  void Forward(const Layer& layer, const Activations& a, Matrix result) const {
    const Index width = sizes_.width, inner = sizes_.inner;
    const Matrix activated{activated_.at(0), sizes_.inner_row()};
    Multiply({Applying(layer[kQuery], a.input, width, width, a.query),
              Applying(layer[kKey], a.input, width, width, a.key),
              Applying(layer[kValue], a.input, width, width, a.value)});
    ForEachHead([&](Index head, Index row, Index count, Index column) {
      run_.attend(HeadOf(a, head, row, count), a.context.From(row, column));
    });
    Multiply({Applying(layer[kMixing], a.context, width, width, a.mixed)});
    Normalize(layer[kAttentionNorm], a.mixed, a.input, a.middle);
    Multiply({Applying(layer[kUp], a.middle, width, inner, a.inner)});
    ForEachRows(
        [&](Index row, Index count) { run_.gelu(a.inner.From(row), count, inner, activated.From(row)); });
    Multiply({Applying(layer[kDown], activated, inner, width, a.output)});
    Normalize(layer[kOutputNorm], a.output, a.middle, result);
  }

  // Turns `d`, the gradient of the result, into that of the input. `d_layer` is null for a frozen layer, and
  // its matrices are overwritten unless `add`. `d_log_weights` is [heads, rows].
  void Backward(const Layer& layer, const Activations& a, Matrix d, const Layer* d_layer, bool add,
                float* d_log_weights) const {
    const Index width = sizes_.width, inner = sizes_.inner;
    const Floats memory(rows_ * sizes_.saved_row()),
        turned(d_layer ? std::max(width, inner) * TurnedRow() : 0);
    const Activations da = Activations::Within(memory.at(0), sizes_, rows_);
    const Matrix activated{activated_.at(0), sizes_.inner_row()};
    const auto learn = [&](Matrix input, Index inputs, Index outputs,
                           std::vector<std::pair<Part, Matrix>> uses) {
      if (!d_layer) return;
      const Matrix left{turned.at(0), TurnedRow()};
      ForEachRows(
          [&](Index row, Index count) { run_.transpose(input.From(row), count, inputs, left.From(0, row)); });
      std::vector<Dense> products;
      for (const auto& [part, d_output] : uses) {
        const Affine& sums = (*d_layer)[part];
        products.push_back({left,
                            d_output,
                            {sums.factors, outputs},
                            inputs,
                            rows_,
                            outputs,
                            add,
                            false,
                            nullptr,
                            sums.bias});
      }
      Multiply(products);
    };
    const auto pass_back = [&](Part part, Matrix d_output, Index inputs, Index outputs, Matrix d_input) {
      const bool joins_residual = d_input.data == d.data;
      Multiply({{d_output,
                 {layer[part].factors, outputs},
                 d_input,
                 rows_,
                 outputs,
                 inputs,
                 joins_residual,
                 true}});
    };
    const auto norm_back = [&](Part part, Matrix standard) {
      if (d_layer)
        run_.norm_sums(NormOf(layer[part], standard), rows_, d, (*d_layer)[part].factors,
                       (*d_layer)[part].bias);
      ForEachRows([&](Index row, Index count) {
        run_.normalize_backward(NormOf(layer[part], standard.From(row)), count, d.From(row));
      });
    };

    norm_back(kOutputNorm, a.output);
    pass_back(kDown, d, inner, width, da.inner);
    ForEachRows([&](Index row, Index count) {
      run_.gelu_backward(a.inner.From(row), count, inner, da.inner.From(row), activated.From(row));
    });
    learn(activated, inner, width, {{kDown, d}});
    learn(a.middle, width, inner, {{kUp, da.inner}});
    pass_back(kUp, da.inner, width, inner, d);
    norm_back(kAttentionNorm, a.mixed);
    learn(a.context, width, width, {{kMixing, d}});
    pass_back(kMixing, d, width, width, da.context);
    ForEachHead([&](Index head, Index row, Index count, Index column) {
      run_.attend_backward(HeadOf(a, head, row, count), da.context.From(row, column),
                           HeadOf(da, head, row, count), d_log_weights + head * rows_ + row);
    });
    const std::vector<std::pair<Part, Matrix>> three{{kQuery, da.query}, {kKey, da.key}, {kValue, da.value}};
    learn(a.input, width, width, three);
    for (const auto& [part, d_output] : three) pass_back(part, d_output, width, width, d);
  }

  void Normalize(const Affine& norm, Matrix standard, Matrix residual, Matrix result) const {
    ForEachRows([&](Index row, Index count) {
      run_.normalize(NormOf(norm, standard.From(row)), count, residual.data ? residual.From(row) : residual,
                     result.From(row));
    });
  }

 private:
  static constexpr Index kTaskRows = 64, kTaskColumns = 96;  // the second is whole panels at any vector width

  Index TurnedRow() const { return Padded(rows_) | kLine; }  // an odd number of lines

  Normalized NormOf(const Affine& norm, Matrix standard) const {
    return {standard, norm.factors, norm.bias, sizes_.width, epsilon_};
  }

  Index HeadSize() const { return sizes_.width / sizes_.heads; }
  Index HeadScratch() const { return Head::ScratchSize(std::min(rows_, sizes_.window), HeadSize()); }

  Head HeadOf(const Activations& a, Index head, Index row, Index count) const {
    const auto of = [&](Matrix matrix) { return matrix.From(row, head * HeadSize()); };
    return {of(a.query),
            of(a.key),
            of(a.value),
            log_weights_.at(row),
            count,
            HeadSize(),
            heads_.at(head * HeadScratch())};
  }

  Dense Applying(const Affine& weights, Matrix input, Index inputs, Index outputs, Matrix result) const {
    return {input, {weights.factors, outputs}, result, rows_, inputs, outputs, false, false, weights.bias};
  }

  // Products of one left matrix and equally many columns, which the threads share.
  void Multiply(const std::vector<Dense>& products) const {
    const Index columns = products[0].columns, blocks = (columns + kTaskColumns - 1) / kTaskColumns;
    const Index parts = std::min(blocks, workers_.threads);
    std::optional<Rounded> left;
    if (rounds_) {
      left.emplace(products[0]);
      ForEachOf(left->rows, [&](Index row, Index count) { run_.round_rows(products[0], row, count, *left); });
    }
    ForEach(workers_, products.size() * parts, [&](Index task) {
      const auto edge = [&](Index part) { return std::min(columns, blocks * part / parts * kTaskColumns); };
      const Index first = edge(task % parts), last = edge(task % parts + 1);
      if (left) return run_.multiply_rounded(products[task / parts], *left, first, last);
      run_.multiply_columns(products[task / parts], first, last);
    });
  }

  template <typename Task>
  void ForEachOf(Index rows, Task task) const {
    ForEach(workers_, (rows + kTaskRows - 1) / kTaskRows,
            [&](Index at) { task(at * kTaskRows, std::min(kTaskRows, rows - at * kTaskRows)); });
  }

  template <typename Task>
  void ForEachRows(Task task) const {
    ForEachOf(rows_, task);
  }

  template <typename Task>
  void ForEachHead(Task task) const {
    ForEach(workers_, sizes_.heads, [&](Index head) {
      const std::vector<Index>& starts = bundle_.starts;
      for (size_t at = 0; at + 1 < starts.size(); ++at) {
        task(head, starts[at], starts[at + 1] - starts[at], head * HeadSize());
      }
    });
  }

  const Workers& workers_;
  const Operations& run_;
  const Dimensions& sizes_;
  const float epsilon_;
  const bool rounds_;
  const Bundle& bundle_;
  const Index rows_;
  const Floats log_weights_, activated_, heads_;
};

}  // namespace agr

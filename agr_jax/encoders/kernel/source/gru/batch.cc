#include "batch.h"

#include <string_view>

namespace agr {
namespace {

constexpr Index kWordsATask = 96;

// From [2, 3, rows, H] to [rows, 3H] for each side.
Sides SideBySide(const Sizes& sizes, const float* weights, Index rows) {
  Sides sides{Panels(rows, 3 * sizes.hidden), Panels(rows, 3 * sizes.hidden)};
  const Floats gates = Floats::Zeros(sizes.gate_row());
  const Index whole = sizes.whole_lines();
  for (int side : {0, 1}) {
    for (Index row = 0; row < rows; ++row) {
      for (Index gate = 0; gate < 3; ++gate) {
        const float* from = weights + ((3 * side + gate) * rows + row) * sizes.hidden;
        Copy(from, whole, gates.at(gate * whole));
        Copy(from + whole, sizes.hidden - whole, gates.at(sizes.GateColumn(gate, whole)));
      }
      sides[side].SetRow(row, gates.at(0));
    }
  }
  return sides;
}

// From [2, 3, rows, H] to [3H, rows] for each side.
Sides Transposed(const Sizes& sizes, const float* weights, Index rows) {
  Sides sides{Panels(3 * sizes.hidden, rows), Panels(3 * sizes.hidden, rows)};
  const Floats column = Floats::Zeros(Padded(rows));
  for (Index part = 0; part < 6; ++part) {
    for (Index unit = 0; unit < sizes.hidden; ++unit) {
      for (Index row = 0; row < rows; ++row)
        *column.at(row) = weights[(part * rows + row) * sizes.hidden + unit];
      sides[part / 3].SetRow(sizes.GateColumn(part % 3, unit), column.at(0));
    }
  }
  return sides;
}

// Numbers the tokens so that equal vectors share a number, and returns a vector for each number.
std::vector<const float*> DistinctWords(const Sizes& sizes, const float* valid, const float* words,
                                        std::int32_t* numbers) {
  std::vector<const float*> distinct;
  const size_t bytes = sizes.vector * sizeof(float);
  std::vector<std::int32_t> known(2 * sizes.texts * sizes.width + 1,
                                  -1);  // a node for each would strew the heap
  std::fill_n(numbers, sizes.texts * sizes.width, 0);
  for (Index text = 0; text < sizes.texts; ++text) {
    for (Index place = text * sizes.width, end = place + Length(sizes, valid, text); place < end; ++place) {
      const float* word = words + place * sizes.vector;
      size_t slot =
          std::hash<std::string_view>()({reinterpret_cast<const char*>(word), bytes}) % known.size();
      while (known[slot] >= 0 && std::memcmp(distinct[known[slot]], word, bytes))
        slot = (slot + 1) % known.size();
      if (known[slot] < 0) {
        known[slot] = distinct.size();
        distinct.push_back(word);
      }
      numbers[place] = known[slot];
    }
  }
  return distinct;
}

void AddTo(float* __restrict total, const float* __restrict part, Index count) {
  for (Index at = 0; at < count; ++at) total[at] += part[at];
}

// From [2, rows, gate_row] to [2, 3, rows, H], as a sum.
void AddApart(const Sizes& sizes, const Floats& matrix, Index rows, float* weights) {
  const Index whole = sizes.whole_lines();
  for (Index part = 0; part < 6; ++part) {
    for (Index row = 0; row < rows; ++row) {
      float* to = weights + (part * rows + row) * sizes.hidden;
      const float* gates = matrix.at((part / 3 * rows + row) * sizes.gate_row());
      AddTo(to, gates + part % 3 * whole, whole);
      AddTo(to + whole, gates + sizes.GateColumn(part % 3, whole), sizes.hidden - whole);
    }
  }
}

void Total(const Sizes& sizes, const std::vector<Sums>& groups, const Gradients& gradients) {
  const Index hidden = sizes.hidden;
  std::fill_n(gradients.input, 6 * sizes.vector * hidden, 0.f);
  std::fill_n(gradients.recurrent, 6 * hidden * hidden, 0.f);
  std::fill_n(gradients.scale, 2 * hidden, 0.f);
  std::fill_n(gradients.shift, 2 * hidden, 0.f);
  for (const Sums& sums : groups) {
    AddApart(sizes, sums.input, sizes.vector, gradients.input);
    AddApart(sizes, sums.recurrent, hidden, gradients.recurrent);
    for (int side : {0, 1}) {
      AddTo(gradients.scale + side * hidden, sums.scale.at(side * sizes.state_row()), hidden);
      AddTo(gradients.shift + side * hidden, sums.shift.at(side * sizes.state_row()), hidden);
    }
  }
}

}  // namespace

void Project(const Workers& workers, const Sizes& sizes, const float* valid, const float* words,
             const float* input, float* projected) {
  const auto distinct = DistinctWords(sizes, valid, words, reinterpret_cast<std::int32_t*>(projected));
  const Sides matrices = SideBySide(sizes, input, sizes.vector);
  const Index count = distinct.size();
  ForEach(workers, (count + kWordsATask - 1) / kWordsATask, [&](Index task) {
    const Index first = task * kWordsATask, rows = std::min(kWordsATask, count - first);
    const Floats gathered(rows * sizes.vector);
    for (Index row = 0; row < rows; ++row)
      Copy(distinct[first + row], sizes.vector, gathered.at(row * sizes.vector));
    for (int side : {0, 1}) {
      workers.path.project(gathered.at(0), rows, matrices[side], projected + sizes.ProjectedRow(side, first));
    }
  });
}

void Forward(const Workers& workers, const Reading& reading, float* features, float* saved) {
  const std::vector<Group> groups = Groups(reading.sizes, reading.valid, workers.threads);
  const Matrices matrices{Sides(), SideBySide(reading.sizes, reading.recurrent, reading.sizes.hidden)};
  ForEach(workers, groups.size(),
          [&](Index at) { workers.path.forward(reading, groups[at], matrices, features, saved); });
}

void Backward(const Workers& workers, const Reading& reading, const float* saved, const float* d_features,
              const Gradients& gradients) {
  const Sizes& sizes = reading.sizes;
  const std::vector<Group> groups = Groups(sizes, reading.valid, workers.threads);
  const Matrices transposed{gradients.words ? Transposed(sizes, reading.input, sizes.vector) : Sides(),
                            Transposed(sizes, reading.recurrent, sizes.hidden)};
  const Index both_rows = gradients.input ? 2 * sizes.gate_row() : 0;
  std::vector<Sums> sums(groups.size());
  ForEach(workers, groups.size(), [&](Index at) {
    sums[at] = {Floats::Zeros(sizes.vector * both_rows), Floats::Zeros(sizes.hidden * both_rows),
                Floats::Zeros(2 * sizes.state_row()), Floats::Zeros(2 * sizes.state_row())};
    workers.path.backward(reading, groups[at], transposed, saved, d_features, gradients, sums[at]);
  });
  if (gradients.input) Total(sizes, sums, gradients);
}

}  // namespace agr

// The recurrence, forwards. The cell is linen's GRUCell.

constexpr int kCellVectors = kTileRows / 2;  // as many as the registers hold at once

inline void Project(const float* words, Index rows, const Panels& input, float* projected) {
  Upcoming upcoming;
  upcoming.Expect(projected, rows * Padded(input.columns()));
  Multiply(words, input.depth(), rows, input, projected, false, upcoming);
}

// One token of one text. A state's padding lanes are 0.
struct Cell {
  Sizes sizes;
  const float *word, *memory;  // gate rows: word · input, and previous · recurrent
  const float* next_word;      // fetched meanwhile
  const float *bias, *previous;
  float shown, kept;
  float *state, *gates;
  Vector sum = {}, squares = {};  // of the state's units

  // Computes kCount vectors of units, or those that are left.
  template <int kCount = kCellVectors>
  __attribute__((always_inline)) void Units(Index first) {
    if constexpr (kCount > 1) {
      if (first + (kCount - 1) * kLanes >= sizes.hidden) return Units<kCount - 1>(first);
    }
    const Index row = sizes.state_row();
    Vector opening[2 * kCount], rising[kCount];
    for (int i = 0; i < 2 * kCount; ++i) {
      const Index at = first + i / 2 * kLanes, column = sizes.GateColumn(i % 2, at);
      __builtin_prefetch(next_word + column, 0, 2);
      opening[i] =
          -kLog2E * (shown * Load(word + column) + Load(bias + i % 2 * row + at) + Load(memory + column));
    }
    Powers(opening);
    for (int i = 0; i < 2 * kCount; ++i) opening[i] = 1.f / (1.f + opening[i]);
    for (int i = 0; i < kCount; ++i) {
      const Index at = first + i * kLanes, column = sizes.GateColumn(2, at);
      __builtin_prefetch(next_word + column, 0, 2);
      const Vector recalled = Load(memory + column) + Load(bias + 3 * row + at);
      rising[i] =
          2 * kLog2E * (shown * Load(word + column) + Load(bias + 2 * row + at) + opening[2 * i] * recalled);
      Store(gates + at, opening[2 * i]);
      Store(gates + row + at, opening[2 * i + 1]);
      Store(gates + 3 * row + at, recalled);
    }
    Powers(rising);
    for (int i = 0; i < kCount; ++i) {
      const Index at = first + i * kLanes;
      const Vector candidate = 1.f - 2.f / (1.f + rising[i]);
      Vector mixed = kept * (candidate + opening[2 * i + 1] * (Load(previous + at) - candidate));
      if (i == kCount - 1) mixed = Only(FirstLanes(sizes.hidden - at), mixed);
      Store(gates + 2 * row + at, candidate);
      Store(state + at, mixed);
      sum += mixed;
      squares += mixed * mixed;
    }
  }
};

// Writes one side's states and moments, and its gates unless they are null.
inline void Scan(const Reading& reading, const Group& group, int side, const Matrices& matrices,
                 const Saved& saved) {
  const Sizes sizes = reading.sizes;
  const Index hidden = sizes.hidden, state_row = sizes.state_row(), gate_row = sizes.gate_row();
  float *const states = saved.states[side], *const gates = saved.gates[side];
  const Floats memory = Floats::Zeros(kGroupSize * gate_row), zeros = Floats::Zeros(gate_row);
  const Floats bias = Floats::Zeros(kGroupSize * 4 * state_row), unsaved(4 * state_row);
  for (Index member = 0; member < group.members(); ++member) {
    for (Index gate = 0; gate < 4; ++gate) {
      Copy(reading.bias + ((4 * side + gate) * sizes.texts + group.texts[member]) * hidden, hidden,
           bias.at((4 * member + gate) * state_row));
    }
  }
  for (Index step = 0; step < group.steps(); ++step) {
    const Index active = group.active(step), first = group.starts[step];
    const float* previous = step ? states + group.starts[step - 1] * state_row : nullptr;
    if (previous) {
      Upcoming upcoming;
      upcoming.Expect(states + first * state_row, active * state_row);
      if (gates) upcoming.Expect(gates + first * 4 * state_row, active * 4 * state_row);
      Multiply(previous, state_row, active, matrices.recurrent[side], memory.at(0), false, upcoming);
    }
    for (Index member = 0, row = first; member < active; ++member, ++row) {
      const Index place = group.Place(side, member, step, sizes.width);
      const Index next =
          group.Place(side, member, std::min(step + 1, group.lengths[member] - 1), sizes.width);
      Cell cell{sizes,
                reading.mask[place] == 0 ? zeros.at(0) : reading.Projected(side, place),
                memory.at(member * gate_row),
                reading.mask[next] == 0 ? zeros.at(0) : reading.Projected(side, next),
                bias.at(member * 4 * state_row),
                previous ? previous + member * state_row : zeros.at(0),
                reading.mask[place],
                reading.kept[place],
                states + row * state_row,
                gates ? gates + row * 4 * state_row : unsaved.at(0)};
      for (Index at = 0; at < hidden; at += kCellVectors * kLanes) cell.Units(at);
      saved.moments[side][2 * row] = Sum(cell.sum);
      saved.moments[side][2 * row + 1] = Sum(cell.squares);
    }
  }
}

// The recurrence, backwards. Sums over tokens are products over chunks that are still in cache.

// The gradient that each state gets from the features. Under a maximum most get none, and have no row.
class StateGradients {
 public:
  StateGradients(Index rows, Index size)
      : size_(size), data_(2 * rows * size), zeros_(Floats::Zeros(size)), written_(2 * rows), rows_(rows) {}

  float* Write(int side, Index row) {
    written_[side * rows_ + row] = true;
    return data_.at((side * rows_ + row) * size_);
  }
  const float* Read(int side, Index row) const {
    return written_[side * rows_ + row] ? data_.at((side * rows_ + row) * size_) : zeros_.at(0);
  }

 private:
  const Index size_;
  const Floats data_, zeros_;
  std::vector<char> written_;
  const Index rows_;
};

// One token of one text.
struct CellBackward {
  Sizes sizes;
  const float *gates, *previous, *d_output;
  const float *next_output, *next_word;  // fetched meanwhile
  float kept;
  float* d_state;            // comes in from the later step, and leaves with the part that bypasses the gates
  float *d_memory, *d_word;  // gate rows: of previous · recurrent, and of mask · word · input
  float *d_bias, *previous_copy;  // null where the weights' gradients are not wanted

  template <bool kIsLast>
  __attribute__((always_inline)) void Units(Index at) const {
    const Index row = sizes.state_row();
    const Vector reset = Load(gates + at), update = Load(gates + row + at), before = Load(previous + at);
    const Vector candidate = Load(gates + 2 * row + at), recalled = Load(gates + 3 * row + at);
    const Vector d_mixed = kept * (Load(d_state + at) + Load(d_output + at)),
                 d_new = d_mixed * (1.f - update);
    const Vector d_candidate = d_new * (1.f - candidate * candidate), d_recalled = d_candidate * reset;
    Vector d[] = {d_recalled * recalled * (1.f - reset), d_new * (before - candidate) * update, d_candidate,
                  d_recalled, d_mixed * update};
    if constexpr (kIsLast) {
      for (Vector& each : d) each = Only(FirstLanes(sizes.hidden - at), each);
    }
    __builtin_prefetch(next_output + at, 0, 2);
    Store(d_state + at, d[4]);
    for (int gate = 0; gate < 3; ++gate) {
      const Index column = sizes.GateColumn(gate, at);
      __builtin_prefetch(next_word + column, 0, 2);
      Store(d_memory + column, d[gate == 2 ? 3 : gate]);
      Store(d_word + column, d[gate]);
    }
    if (!d_bias) return;
    for (int gate = 0; gate < 4; ++gate) Add(d_bias + gate * row + at, d[gate]);
    Store(previous_copy + at, before);
  }

  // Last vector first: what it writes past the end of one gate is then overwritten by the next gate's start.
  __attribute__((always_inline)) void Run() const {
    Units<true>(LastVector(sizes.hidden));
    for (Index at = LastVector(sizes.hidden) - kLanes; at >= 0; at -= kLanes) Units<false>(at);
  }
};

inline float Dot(const float* a, const float* b, Index count) {
  const Index last = LastVector(count);
  Vector sum = Only(FirstLanes(count - last), Load(a + last) * Load(b + last));
  for (Index at = 0; at < last; at += kLanes) sum += Load(a + at) * Load(b + at);
  return Sum(sum);
}

// Adds one side's share to the gradients, from that of its states.
inline void ScanBackward(const Reading& reading, const Group& group, int side, const Matrices& transposed,
                         const Saved& saved, const StateGradients& d_states, const Gradients& gradients,
                         const Sums& sums) {
  const Sizes sizes = reading.sizes;
  const Index hidden = sizes.hidden, state_row = sizes.state_row(), gate_row = sizes.gate_row();
  const float* states = saved.states[side];
  const bool weights = gradients.recurrent;
  const Floats carried = Floats::Zeros(kGroupSize * state_row), zeros = Floats::Zeros(state_row);
  const Floats d_bias = Floats::Zeros(kGroupSize * 4 * state_row), d_word = Floats::Zeros(gate_row);
  const Floats d_memory = Floats::Zeros((kChunk + kGroupSize) * gate_row),
               previous_states((kChunk + kGroupSize) * state_row);
  InputGradient of_input(reading, weights ? sums.input.at(side * sizes.vector * gate_row) : nullptr);
  WordGradient of_words(reading, transposed.input[side], gradients.words);

  for (Index step = group.steps() - 1, waiting = 0; step >= 0; --step) {
    const Index active = group.active(step), earlier = std::max<Index>(step - 1, 0);
    for (Index member = 0, row = group.starts[step]; member < active; ++member, ++row) {
      const Index place = group.Place(side, member, step, sizes.width);
      const Index next = group.Place(side, member, earlier, sizes.width);
      CellBackward{sizes,
                   saved.gates[side] + row * 4 * state_row,
                   step ? states + (group.starts[earlier] + member) * state_row : zeros.at(0),
                   d_states.Read(side, row),
                   d_states.Read(side, group.starts[earlier] + member),
                   gradients.mask ? reading.Projected(side, next) : d_word.at(0),
                   reading.kept[place],
                   carried.at(member * state_row),
                   d_memory.at((waiting + member) * gate_row),
                   d_word.at(0),
                   weights ? d_bias.at(member * 4 * state_row) : nullptr,
                   previous_states.at((waiting + member) * state_row)}
          .Run();
      if (gradients.mask)
        gradients.mask[place] += Dot(d_word.at(0), reading.Projected(side, place), 3 * hidden);
      // A hidden token adds nothing to the other two.
      if (reading.mask[place] == 0) continue;
      if (weights) of_input.Add(place, d_word.at(0));
      if (gradients.words) of_words.Add(place, d_word.at(0));
    }
    if (step) {
      const Index next = group.active(earlier);
      Upcoming upcoming;
      if (step > 1) upcoming.Expect(states + group.starts[step - 2] * state_row, next * state_row);
      upcoming.Expect(saved.gates[side] + group.starts[earlier] * 4 * state_row, next * 4 * state_row);
      Multiply(d_memory.at(waiting * gate_row), gate_row, active, transposed.recurrent[side], carried.at(0),
               true, upcoming);
      if (weights) waiting += active;  // the first step has no state before it
    }
    if (waiting >= kChunk || (waiting && !step)) {
      Multiply({previous_states.at(0), 1, state_row, d_memory.at(0), gate_row,
                sums.recurrent.at(side * hidden * gate_row), gate_row, hidden, waiting, 3 * hidden, true});
      waiting = 0;
    }
  }
  of_input.Flush();
  of_words.Flush();
  for (Index member = 0; weights && member < group.members(); ++member) {
    for (Index gate = 0; gate < 4; ++gate) {
      Copy(d_bias.at((4 * member + gate) * state_row), hidden,
           gradients.bias + ((4 * side + gate) * sizes.texts + group.texts[member]) * hidden);
    }
  }
}

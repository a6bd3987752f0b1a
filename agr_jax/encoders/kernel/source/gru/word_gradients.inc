// From the gradient of mask · word · input, token by token, to those of the input weights and of the words.

constexpr Index kChunk = 96;         // tokens in a product that does not wait on the recurrence
constexpr Index kWordsAtOnce = 384;  // their sums stay in the second cache

// Sums the tokens of each distinct word first, so that a product has a row for each word.
class InputGradient {
 public:
  InputGradient(const Reading& reading, float* d_input)
      : reading_(reading),
        sizes_(reading.sizes),
        d_input_(d_input),
        rows_(sizes_.texts * sizes_.width, -1),
        sums_(kWordsAtOnce * sizes_.gate_row()),
        words_(kWordsAtOnce * sizes_.word_row()) {}

  void Add(Index place, const float* d_gates) {
    const Index gate_row = sizes_.gate_row();
    const float shown = reading_.mask[place];
    std::int32_t& row = rows_[reading_.Word(place)];
    if (row >= 0) {
      float* const sum = sums_.at(row * gate_row);
      for (Index at = 0; at < gate_row; at += kLanes)
        Store(sum + at, Load(sum + at) + shown * Load(d_gates + at));
      return;
    }
    if (count_ == kWordsAtOnce) Flush();
    float* const sum = sums_.at(count_ * gate_row);
    for (Index at = 0; at < gate_row; at += kLanes) Store(sum + at, shown * Load(d_gates + at));
    for (Index at = 0; at < sizes_.vector; at += kLine) __builtin_prefetch(Word(place) + at, 0, 2);
    places_[count_] = place;
    row = count_++;
  }

  void Flush() {
    for (Index row = 0; row < count_; ++row) {
      Copy(Word(places_[row]), sizes_.vector, words_.at(row * sizes_.word_row()));
      rows_[reading_.Word(places_[row])] = -1;
    }
    Multiply({words_.at(0), 1, sizes_.word_row(), sums_.at(0), sizes_.gate_row(), d_input_, sizes_.gate_row(),
              sizes_.vector, count_, 3 * sizes_.hidden, true});
    count_ = 0;
  }

 private:
  const float* Word(Index place) const { return reading_.words + place * sizes_.vector; }

  const Reading& reading_;
  const Sizes sizes_;
  float* const d_input_;
  std::vector<std::int32_t> rows_;  // by word; -1 for one that has none
  const Floats sums_, words_;
  Index places_[kWordsAtOnce], count_ = 0;
};

class WordGradient {
 public:
  WordGradient(const Reading& reading, const Panels& transposed, float* d_words)
      : reading_(reading),
        sizes_(reading.sizes),
        transposed_(transposed),
        d_words_(d_words),
        d_gates_(kChunk * sizes_.gate_row()),
        products_(kChunk * sizes_.word_row()) {}

  void Add(Index place, const float* d_gates) {
    Copy(d_gates, sizes_.gate_row(), d_gates_.at(count_ * sizes_.gate_row()));
    places_[count_++] = place;
    if (count_ == kChunk) Flush();
  }

  void Flush() {
    Multiply(d_gates_.at(0), sizes_.gate_row(), count_, transposed_, products_.at(0), false);
    for (Index row = 0; row < count_; ++row) {
      const float shown = reading_.mask[places_[row]], *__restrict from =
                                                           products_.at(row * sizes_.word_row());
      float* __restrict to = d_words_ + places_[row] * sizes_.vector;
      for (Index at = 0; at < sizes_.vector; ++at) to[at] += shown * from[at];
    }
    count_ = 0;
  }

 private:
  const Reading& reading_;
  const Sizes sizes_;
  const Panels& transposed_;
  float* const d_words_;
  const Floats d_gates_, products_;
  Index places_[kChunk], count_ = 0;
};

// From states to features and back: LayerNorm over both sides, and for a pooled reading the maximum.

constexpr float kEpsilon = 1e-5f;
constexpr Index kTokensAhead = 3;  // a text's rows are far apart, so they are fetched early

// Works on a token's features as [2, state_row]. The scale is 0 in the padding lanes.
class Norm {
 public:
  Norm(const Reading& reading, const Group& group, const Saved& saved)
      : hidden_(reading.sizes.hidden), row_(reading.sizes.state_row()), group_(group), saved_(saved) {
    Spread(reading.scale, scale.at(0));
    Spread(reading.shift, shift.at(0));
  }

  Index size() const { return 2 * row_; }

  // Between this layout and [2H].
  void Spread(const float* from, float* to) const {
    for (int side : {0, 1}) Copy(from + side * hidden_, hidden_, to + side * row_);
  }
  void Gather(const float* from, float* to) const {
    for (int side : {0, 1}) Copy(from + side * row_, hidden_, to + side * hidden_);
  }

  // Fills `standard`, and returns the factor that gave it unit variance.
  float Standardize(Index member, Index token) const {
    const Index rows[] = {group_.Row(0, member, token), group_.Row(1, member, token)};
    const float *first = saved_.moments[0] + 2 * rows[0], *second = saved_.moments[1] + 2 * rows[1];
    const float mean = (first[0] + second[0]) / (2 * hidden_);
    const float variance = (first[1] + second[1]) / (2 * hidden_) - mean * mean;
    const float gain = 1 / std::sqrt(std::max(variance, 0.f) + kEpsilon);
    const Index hidden = hidden_, ahead = std::min(token + kTokensAhead, group_.lengths[member] - 1);
    for (int side : {0, 1}) {
      const float* state = saved_.states[side] + rows[side] * row_;
      const float* later = saved_.states[side] + group_.Row(side, member, ahead) * row_;
      float* const to = standard.at(side * row_);
      for (Index at = 0; at < hidden; at += kLanes) {
        __builtin_prefetch(later + at);
        Store(to + at, gain * (Load(state + at) - mean));
      }
    }
    return gain;
  }

 private:
  const Index hidden_, row_;
  const Group& group_;
  const Saved& saved_;

 public:
  const Floats scale = Floats::Zeros(size()), shift = Floats::Zeros(size()), standard = Floats::Zeros(size());
};

inline void TokenFeatures(const Reading& reading, const Group& group, const Saved& saved, float* features) {
  const Index width = reading.sizes.width, count = 2 * reading.sizes.hidden;
  const Norm norm(reading, group, saved);
  for (Index member = 0; member < group.members(); ++member) {
    float* text = features + group.texts[member] * width * count;
    for (Index token = 0; token < group.lengths[member]; ++token) {
      norm.Standardize(member, token);
      for (Index at = 0; at < norm.size(); at += kLanes) {
        Store(norm.standard.at(at),
              Load(norm.standard.at(at)) * Load(norm.scale.at(at)) + Load(norm.shift.at(at)));
      }
      norm.Gather(norm.standard.at(0), text + token * count);
    }
    // Padding has a state of zeros.
    for (Index token = group.lengths[member]; token < width; ++token)
      Copy(reading.shift, count, text + token * count);
  }
}

constexpr std::int32_t kNoToken = -1;

// A text without a real token gets zeros. Of equal values the first wins.
inline void PooledFeatures(const Reading& reading, const Group& group, const Saved& saved, float* features) {
  const Norm norm(reading, group, saved);
  const Floats highest(norm.size()), signs(norm.size()), unsaved(norm.size());
  // A negative scale wants the minimum.
  for (Index at = 0; at < norm.size(); ++at) *signs.at(at) = *norm.scale.at(at) < 0 ? -1 : 1;
  for (Index member = 0; member < group.members(); ++member) {
    const Index text = group.texts[member];
    float* winners = saved.winners ? saved.winners + text * norm.size() : unsaved.at(0);
    for (Index at = 0; at < norm.size(); at += kLanes) {
      Store(highest.at(at), Splat(-std::numeric_limits<float>::infinity()));
      Store(winners + at, (Vector)(Integers{} + kNoToken));
    }
    for (std::int32_t token = 0; token < group.lengths[member]; ++token) {
      if (!(reading.valid[text * reading.sizes.width + token] > 0)) continue;
      norm.Standardize(member, token);
      for (Index at = 0; at < norm.size(); at += kLanes) {
        const Vector value = Load(norm.standard.at(at)) * Load(signs.at(at)), best = Load(highest.at(at));
        const Integers stands = value <= best;  // false for a NaN, which must show
        Store(highest.at(at), stands ? best : value);
        Store(winners + at, (Vector)(stands ? (Integers)Load(winners + at) : Integers{} + token));
      }
    }
    for (Index at = 0; at < norm.size(); at += kLanes) {
      const Vector value =
          Load(highest.at(at)) * Load(signs.at(at)) * Load(norm.scale.at(at)) + Load(norm.shift.at(at));
      Store(highest.at(at), Only((Integers)Load(winners + at) != kNoToken, value));
    }
    norm.Gather(highest.at(0), features + text * 2 * reading.sizes.hidden);
  }
}

// Writes `d_states`, and adds to the sums of scale and shift.
inline void FeaturesBackward(const Reading& reading, const Group& group, const Saved& saved,
                             const float* d_features, StateGradients& d_states, const Sums& sums) {
  const Index width = reading.sizes.width, row = reading.sizes.state_row(), count = 2 * reading.sizes.hidden;
  const Norm norm(reading, group, saved);
  const Floats given = Floats::Zeros(norm.size()), d_standard(norm.size());
  for (Index member = 0; member < group.members(); ++member) {
    const Index text = group.texts[member], length = group.lengths[member];
    const float* winners = saved.winners + text * norm.size();
    std::vector<bool> reached(length, !reading.pooled);
    if (reading.pooled) {
      norm.Spread(d_features + text * count, given.at(0));
      for (Index at = 0; at < norm.size(); ++at) {
        std::int32_t token;
        std::memcpy(&token, winners + at, sizeof token);
        if (token >= 0 && token < length) reached[token] = true;
      }
    }
    for (std::int32_t token = 0; token < length; ++token) {
      if (!reached[token]) continue;
      if (!reading.pooled) norm.Spread(d_features + (text * width + token) * count, given.at(0));
      const float gain = norm.Standardize(member, token);
      Vector levels = {}, slopes = {};
      for (Index at = 0; at < norm.size(); at += kLanes) {
        Vector d = Load(given.at(at));
        if (reading.pooled) d = Only((Integers)Load(winners + at) == token, d);
        const Vector standard = Load(norm.standard.at(at)), scaled = d * Load(norm.scale.at(at));
        Add(sums.shift.at(at), d);
        Add(sums.scale.at(at), d * standard);
        Store(d_standard.at(at), scaled);
        levels += scaled;
        slopes += scaled * standard;
      }
      const float level = Sum(levels) / count, slope = Sum(slopes) / count;
      for (int side : {0, 1}) {
        float* d_state = d_states.Write(side, group.Row(side, member, token));
        for (Index at = 0, from = side * row; at < row; at += kLanes, from += kLanes) {
          Store(d_state + at,
                gain * (Load(d_standard.at(from)) - level - slope * Load(norm.standard.at(from))));
        }
      }
    }
    for (Index token = length; !reading.pooled && token < width; ++token) {
      norm.Spread(d_features + (text * width + token) * count, given.at(0));
      for (Index at = 0; at < norm.size(); at += kLanes) Add(sums.shift.at(at), Load(given.at(at)));
    }
  }
}

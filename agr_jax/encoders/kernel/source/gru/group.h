// Texts that are read side by side, and where each of their tokens lies.
#pragma once

#include <numeric>
#include <vector>

#include "problem.h"

namespace agr {

constexpr Index kGroupSize = 16;     // a step's rows then stay in the first cache
constexpr Index kSmallestGroup = 6;  // with fewer, a product waits on its weights

// Members are longest first, so those still being read at a step are the first ones. There is a row for
// each real token, step after step, and none for padding. Side 1 takes each text's tokens last to first.
struct Group {
  std::vector<Index> texts, lengths;  // by member
  std::vector<Index> starts;          // the first row of each step, and then the number of rows
  Index rows_before = 0;              // in the earlier groups

  Index members() const { return texts.size(); }
  Index steps() const { return lengths.front(); }
  Index rows() const { return starts.back(); }
  Index active(Index step) const { return starts[step + 1] - starts[step]; }
  // From a step to a token, or back.
  Index Turned(int side, Index member, Index at) const { return side ? lengths[member] - 1 - at : at; }
  Index Row(int side, Index member, Index token) const {
    return starts[Turned(side, member, token)] + member;
  }
  // An index into a [B, T] array.
  Index Place(int side, Index member, Index step, Index width) const {
    return texts[member] * width + Turned(side, member, step);
  }
  // The first row of one side, in an array that has both sides of every group.
  Index FirstRow(int side) const { return 2 * rows_before + side * rows(); }
};

// A text ends at its last valid token.
inline Index Length(const Sizes& sizes, const float* valid, Index text) {
  Index length = sizes.width;
  while (length && valid[text * sizes.width + length - 1] == 0) --length;
  return length;
}

// Like lengths go together, so that the tiles stay full. The longest come first, so that threads end
// together.
inline std::vector<Group> Groups(const Sizes& sizes, const float* valid, Index threads) {
  std::vector<Index> lengths(sizes.texts), order(sizes.texts);
  for (Index text = 0; text < sizes.texts; ++text) lengths[text] = Length(sizes, valid, text);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](Index a, Index b) { return lengths[a] > lengths[b]; });

  const Index fewest = (sizes.texts + kGroupSize - 1) / kGroupSize;
  std::vector<Group> groups(std::max(fewest, std::min(threads, sizes.texts / kSmallestGroup)));
  for (Index rank = 0; rank < sizes.texts; ++rank) {
    Group& group = groups[rank * groups.size() / sizes.texts];
    group.texts.push_back(order[rank]);
    group.lengths.push_back(lengths[order[rank]]);
  }
  Index rows = 0;
  for (Group& group : groups) {
    group.starts.push_back(0);
    for (Index step = 0, active = group.members(); step < group.steps(); ++step) {
      while (group.lengths[active - 1] <= step) --active;
      group.starts.push_back(group.starts.back() + active);
    }
    group.rows_before = rows;
    rows += group.rows();
  }
  return groups;
}

// What a group's forward pass leaves for its backward pass.
struct Saved {
  float* winners;     // [B, 2, state_row] int32: the token at which each pooled feature is highest
  float* states[2];   // [rows, state_row]
  float* moments[2];  // [rows, 2]: the sum of a state's units, and of their squares
  float* gates[2];    // [rows, 4, state_row]: reset, update, candidate, and the candidate's recurrent term

  static Saved Within(float* all, const Sizes& sizes, const Group& group) {
    const Index row = sizes.state_row();
    Saved saved{all, {}, {}, {}};
    for (int side : {0, 1}) {
      saved.states[side] = all + (2 * sizes.texts + 5 * group.FirstRow(side)) * row;
      saved.moments[side] = all + sizes.texts * (10 * sizes.width + 2) * row + 2 * group.FirstRow(side);
      saved.gates[side] = saved.states[side] + group.rows() * row;
    }
    return saved;
  }
};

}  // namespace agr

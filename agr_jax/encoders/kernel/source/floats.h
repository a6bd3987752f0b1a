// Memory for the kernels.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>

namespace agr {

using Index = std::int64_t;

constexpr Index kLine = 16;  // floats in a cache line, and in the widest vector

constexpr Index Padded(Index floats) { return (floats + kLine - 1) / kLine * kLine; }

// Aligned and not cleared. A line more than asked for, since a row's last vector may overhang.
class Floats {
 public:
  Floats() = default;
  // Aligned by hand, since glibc's aligned blocks leave slivers that slow every later allocation.
  explicit Floats(Index count) : block_(new float[count + 2 * kLine]) {
    data_ = block_.get() + -reinterpret_cast<std::uintptr_t>(block_.get()) / sizeof(float) % kLine;
    std::fill_n(data_ + count, kLine, 0.f);
  }
  static Floats Zeros(Index count) {
    Floats zeros(count);
    std::fill_n(zeros.at(0), count, 0.f);
    return zeros;
  }
  float* at(Index offset) const { return data_ + offset; }

 private:
  std::unique_ptr<float[]> block_;
  float* data_ = nullptr;
};

inline void Copy(const float* from, Index count, float* to) { std::memcpy(to, from, count * sizeof(float)); }

}  // namespace agr

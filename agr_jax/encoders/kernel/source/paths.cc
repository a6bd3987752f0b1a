// vector_code.inc is the one source. Each namespace here gives it a vector width and a target.
#include "paths.h"

#include <cmath>
#include <limits>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

// Only the functions between the two get the target, so shared inline code runs on any processor.
#define AGR_PRAGMA(text) _Pragma(#text)
#if defined(__clang__)
#define AGR_BEGIN_TARGET(name) \
  AGR_PRAGMA(clang attribute push(__attribute__((target(name))), apply_to = function))
#define AGR_END_TARGET AGR_PRAGMA(clang attribute pop)
#else
#define AGR_BEGIN_TARGET(name) AGR_PRAGMA(GCC push_options) AGR_PRAGMA(GCC target(name))
#define AGR_END_TARGET AGR_PRAGMA(GCC pop_options)
#endif

namespace agr {
namespace {

#if defined(__x86_64__)
AGR_BEGIN_TARGET("avx512f,avx512dq,avx512vl,avx2,fma")
namespace avx512 {
constexpr char kName[] = "avx512";
constexpr int kLanes = 16, kTileRows = 8, kTileVectors = 3, kWideTileRows = 6;
#define AGR_MULTIPLY_ADD(a, b, c) _mm512_fmadd_ps(a, b, c)
#include "vector_code.inc"
}  // namespace avx512
AGR_END_TARGET

AGR_BEGIN_TARGET("avx512vnni,avx512f,avx512dq,avx512vl,avx2,fma")
namespace avx512 {
constexpr int kRoundedRows = 8, kRoundedVectors = 3;
inline Integers AddPairs(Integers sums, Integers a, Integers b) {
  return (Integers)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
}
#include "transformer/rounded.inc"
}  // namespace avx512
AGR_END_TARGET

AGR_BEGIN_TARGET("avx2,fma")
namespace avx2 {
constexpr char kName[] = "avx2";
constexpr int kLanes = 8, kTileRows = 4, kTileVectors = 3, kWideTileRows = 0;
#define AGR_MULTIPLY_ADD(a, b, c) _mm256_fmadd_ps(a, b, c)
#include "vector_code.inc"
constexpr int kRoundedRows = 6, kRoundedVectors = 2;
inline Integers AddPairs(Integers sums, Integers a, Integers b) {
  Integers products;  // from intrinsics, the compiler regroups the sums and runs out of registers
  asm("vpmaddwd %2, %3, %1\n\tvpaddd %1, %0, %0" : "+x"(sums), "=x"(products) : "x"(a), "x"(b));
  return sums;
}
#include "transformer/rounded.inc"
}  // namespace avx2
AGR_END_TARGET
#endif

namespace baseline {
#if defined(__aarch64__)
constexpr char kName[] = "neon";
constexpr int kLanes = 4, kTileRows = 8, kTileVectors = 3, kWideTileRows = 0;
#define AGR_MULTIPLY_ADD(a, b, c) vfmaq_f32(c, a, b)
#else
constexpr char kName[] = "baseline";
constexpr int kLanes = 4, kTileRows = 4, kTileVectors = 2, kWideTileRows = 0;
#define AGR_MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif
#include "vector_code.inc"
}  // namespace baseline

std::vector<Path> Supported() {
  std::vector<Path> paths;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    Operations& transformer = paths.emplace_back(avx512::kPath).transformer;
    if (__builtin_cpu_supports("avx512vnni")) {
      transformer.round_rows = avx512::RoundRows;
      transformer.multiply_rounded = avx512::MultiplyRounded;
    }
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    Operations& transformer = paths.emplace_back(avx2::kPath).transformer;
    transformer.round_rows = avx2::RoundRows;
    transformer.multiply_rounded = avx2::MultiplyRounded;
  }
#endif
  paths.push_back(baseline::kPath);
  return paths;
}

}  // namespace

const std::vector<Path>& Paths() {
  static const std::vector<Path> paths = Supported();
  return paths;
}

}  // namespace agr

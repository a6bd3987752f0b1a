// Arithmetic on kLanes floats at once.

typedef float Vector __attribute__((vector_size(kLanes * sizeof(float))));
typedef std::int32_t Integers __attribute__((vector_size(sizeof(Vector))));

inline Vector Load(const float* from) {
  Vector value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

inline void Store(float* to, Vector value) { std::memcpy(to, &value, sizeof value); }
inline void Add(float* to, Vector value) { Store(to, Load(to) + value); }
inline Vector Splat(float value) { return value - Vector{}; }

// Spelled out, since a compiler may fuse in some tiles only, and a text's result would depend on its batch.
inline Vector MultiplyAdd(Vector a, Vector b, Vector c) { return AGR_MULTIPLY_ADD(a, b, c); }
#undef AGR_MULTIPLY_ADD

// All ones in the first `count` lanes.
inline Integers FirstLanes(Index count) {
  Integers lanes = {};
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane;
  return lanes < static_cast<std::int32_t>(count);
}

inline Vector Only(Integers lanes, Vector value) { return (Vector)(lanes & (Integers)value); }

// Where a row's last vector starts.
inline Index LastVector(Index floats) { return (floats - 1) / kLanes * kLanes; }

inline float Sum(Vector value) {
  typedef float Four __attribute__((vector_size(16)));
  Four parts[kLanes / 4];
  std::memcpy(parts, &value, sizeof value);
  for (int part = 1; part < kLanes / 4; ++part) parts[0] += parts[part];
  return (parts[0][0] + parts[0][2]) + (parts[0][1] + parts[0][3]);
}

// Makes each x into 2^x, to within 2e-7 of itself, for x held between -40 and 40. A NaN stays one.
// Step by step for all of them, since one long chain of dependent operations would leave the processor idle.
template <int kCount>
inline void Powers(Vector (&x)[kCount]) {
  typedef std::uint32_t Bits __attribute__((vector_size(sizeof(Vector))));
  const Vector limit = Splat(40), rounder = Splat(0x1.8p23f + 127);
  Vector shifted[kCount], power[kCount];
  for (int i = 0; i < kCount; ++i) x[i] = limit < x[i] ? limit : x[i];
  for (int i = 0; i < kCount; ++i) x[i] = -limit > x[i] ? -limit : x[i];
  for (int i = 0; i < kCount; ++i) shifted[i] = x[i] + rounder;  // its low bits are round(x) as an exponent
  for (int i = 0; i < kCount; ++i) x[i] -= shifted[i] - rounder;
  // 2^x on [-1/2, 1/2], interpolated at Chebyshev's points.
  for (int i = 0; i < kCount; ++i) power[i] = 0.00133908634f * x[i] + 0.00967603192f;
  for (int i = 0; i < kCount; ++i) power[i] = power[i] * x[i] + 0.0555035711f;
  for (int i = 0; i < kCount; ++i) power[i] = power[i] * x[i] + 0.240221075f;
  for (int i = 0; i < kCount; ++i) power[i] = power[i] * x[i] + 0.693147188f;
  for (int i = 0; i < kCount; ++i) power[i] = power[i] * x[i] + 1.00000008f;
  for (int i = 0; i < kCount; ++i) x[i] = power[i] * (Vector)((Bits)shifted[i] << 23);
}

inline Vector Power(Vector x) {
  Vector one[] = {x};
  Powers(one);
  return one[0];
}

constexpr float kLog2E = 1.44269504f;

// The GRU's recurrence on an NVIDIA GPU. NVRTC compiles it for one HIDDEN size; it includes nothing.
//
// A block reads one text in one direction from end to end, with the recurrent weights in its registers.
// Four neighbouring threads share a unit, and each multiplies a quarter of the vector.
// The grid is (2 directions x texts, members), and every array starts with the axis of members.

namespace {

constexpr int kLanes = 4;
constexpr int kThreads = (kLanes * HIDDEN + 31) / 32 * 32;  // as in cuda.py
constexpr int kPart = (HIDDEN + kLanes - 1) / kLanes;
// An odd number of 16-byte loads, so that the lanes read from different banks.
constexpr int kPartStride = (kPart + 3) / 4 * 4 | 4;
constexpr int kVector = kLanes * kPartStride;

using Index = long long;

// Where this thread stands. The last warp's spare threads copy the last unit, and store nothing.
struct Place {
  __device__ Place(int width, int texts) : width(width), texts(texts) {}

  // A token's row in an array of [members, T, B], and in one of [members, 2, T, B].
  __device__ Index Token(int t) const { return (member * width + t) * texts + text; }
  __device__ Index Row(int t) const { return ((member * 2 + side) * width + t) * texts + text; }

  // The token that is read at a step. Steps out of range are only fetched ahead, so any token will do.
  __device__ int At(int step, int length) const {
    step = max(0, min(step, length - 1));
    return side ? length - 1 - step : step;
  }

  const int width, texts;
  const Index member = blockIdx.y;
  const int side = blockIdx.x % 2, text = blockIdx.x / 2;
  const int lane = threadIdx.x % kLanes;
  const bool stores = threadIdx.x / kLanes < HIDDEN;
  const int unit = stores ? threadIdx.x / kLanes : HIDDEN - 1;
  const int slot = unit / kPart * kPartStride + unit % kPart;  // of the unit, in a shared vector
};

// One past the last real token. It also clears `vectors`, whose gaps must multiply as zeros.
__device__ int Begin(const Place& at, const float* valid, float* vectors, int size) {
  __shared__ int length;
  if (threadIdx.x == 0) length = 0;
  for (int i = threadIdx.x; i < size; i += kThreads) vectors[i] = 0;
  __syncthreads();
  for (int t = threadIdx.x; t < at.width; t += kThreads)
    if (valid[at.Token(t)] != 0) atomicMax(&length, t + 1);
  __syncthreads();
  return length;
}

__device__ void ClearPadding(const Place& at, int length, float* rows, int row_size) {
  if (int(threadIdx.x) >= row_size) return;
  for (int t = length; t < at.width; ++t) rows[at.Row(t) * row_size + threadIdx.x] = 0;
}

// This thread's part of each gate's column, or of its row.
template <bool kTransposed>
__device__ void LoadWeights(const Place& at, const float* recurrent, float (&weights)[3][kPart]) {
  recurrent += (at.member * 2 + at.side) * 3 * HIDDEN * HIDDEN;
#pragma unroll
  for (int gate = 0; gate < 3; ++gate) {
#pragma unroll
    for (int i = 0; i < kPart; ++i) {
      const int other = at.lane * kPart + i;
      const int within = kTransposed ? at.unit * HIDDEN + other : other * HIDDEN + at.unit;
      weights[gate][i] = other < HIDDEN ? recurrent[gate * HIDDEN * HIDDEN + within] : 0;
    }
  }
}

__device__ float Dot(const float (&weights)[kPart], const float* part) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kPart; i += 4) {
    const float4 four = *reinterpret_cast<const float4*>(part + i);
    const float values[] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (int k = 0; k < 4; ++k)
      if (i + k < kPart) sum += weights[i + k] * values[k];
  }
  return sum;
}

__device__ float SumOfLanes(float part) {
  part += __shfl_xor_sync(~0u, part, 1);
  return part + __shfl_xor_sync(~0u, part, 2);
}

__device__ float OfLane(int lane, float first, float second, float third, float fourth) {
  return lane < 2 ? (lane == 0 ? first : second) : (lane == 2 ? third : fourth);
}

__device__ float Sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

template <bool kSave>
__device__ void Forward(const float* recurrent, const float* bias, const float* projected, const float* mask,
                        const float* valid, float* states, float* gates, const Place& at) {
  // Two in turn, so that a step needs one barrier.
  __shared__ __align__(16) float vectors[2 * kVector];
  const int length = Begin(at, valid, vectors, 2 * kVector);
  ClearPadding(at, length, states, HIDDEN);
  if (kSave) ClearPadding(at, length, gates, 4 * HIDDEN);
  if (length == 0) return;

  float weights[3][kPart], biases[4];
  LoadWeights<false>(at, recurrent, weights);
#pragma unroll
  for (int gate = 0; gate < 4; ++gate)
    biases[gate] = bias[(((at.member * 2 + at.side) * 4 + gate) * at.texts + at.text) * HIDDEN + at.unit];

  struct Word {
    float reset, update, candidate, shown, real;
  };
  const auto fetch = [&](int step) {
    const Index token = at.Token(at.At(step, length));
    const float* own = projected + (token * 2 + at.side) * 3 * HIDDEN + at.unit;
    return Word{own[0], own[HIDDEN], own[2 * HIDDEN], mask[token], valid[token]};
  };

  float state = 0;
  Word next = fetch(0);
  for (int step = 0; step < length; ++step) {
    const Word word = next;
    next = fetch(step + 1);  // a load takes as long as a step
    const float* part = vectors + step % 2 * kVector + at.lane * kPartStride;
    const float sums[] = {Dot(weights[0], part), Dot(weights[1], part), Dot(weights[2], part)};
    const float reset = Sigmoid(word.shown * word.reset + biases[0] + SumOfLanes(sums[0]));
    const float update = Sigmoid(word.shown * word.update + biases[1] + SumOfLanes(sums[1]));
    const float memory = SumOfLanes(sums[2]) + biases[3];
    const float candidate = 2 * Sigmoid(2 * (word.shown * word.candidate + biases[2] + reset * memory)) - 1;
    state = word.real * (candidate + update * (state - candidate));
    if (at.stores) {
      const Index row = at.Row(at.At(step, length));
      if (at.lane == 0) vectors[(step + 1) % 2 * kVector + at.slot] = states[row * HIDDEN + at.unit] = state;
      if (kSave)
        gates[(row * 4 + at.lane) * HIDDEN + at.unit] = OfLane(at.lane, reset, update, candidate, memory);
    }
    __syncthreads();
  }
}

}  // namespace

// recurrent [2, 3, H, H], bias [2, 4, B, H], projected [T, B, 2, 3, H], mask and valid [T, B], and states
// [2, T, B, H].
extern "C" __global__ void __launch_bounds__(kThreads)
    forward(const float* recurrent, const float* bias, const float* projected, const float* mask,
            const float* valid, float* states, int width, int texts) {
  Forward<false>(recurrent, bias, projected, mask, valid, states, nullptr, Place(width, texts));
}

// gates [2, T, B, 4, H] gets the reset, the update, the candidate, and the candidate's recurrent term.
extern "C" __global__ void __launch_bounds__(kThreads)
    forward_saving(const float* recurrent, const float* bias, const float* projected, const float* mask,
                   const float* valid, float* states, float* gates, int width, int texts) {
  Forward<true>(recurrent, bias, projected, mask, valid, states, gates, Place(width, texts));
}

// d_gates gets the gradients of those four, before their activations.
extern "C" __global__ void __launch_bounds__(kThreads)
    backward(const float* recurrent, const float* states, const float* gates, const float* d_states,
             const float* valid, float* d_gates, int width, int texts) {
  __shared__ __align__(16) float vectors[2 * 3 * kVector];
  const Place at(width, texts);
  const int length = Begin(at, valid, vectors, 2 * 3 * kVector);
  ClearPadding(at, length, d_gates, 4 * HIDDEN);
  if (length == 0) return;

  float weights[3][kPart];
  LoadWeights<true>(at, recurrent, weights);

  struct Saved {
    float reset, update, candidate, memory, previous, d_output, real;
  };
  const auto fetch = [&](int step) {
    const int t = at.At(step, length);
    const float* own = gates + at.Row(t) * 4 * HIDDEN + at.unit;
    return Saved{own[0],
                 own[HIDDEN],
                 own[2 * HIDDEN],
                 own[3 * HIDDEN],
                 states[at.Row(at.At(step - 1, length)) * HIDDEN + at.unit],
                 d_states[at.Row(t) * HIDDEN + at.unit],
                 valid[at.Token(t)]};
  };

  float d_state = 0;
  Saved next = fetch(length - 1);
  for (int step = length - 1; step >= 0; --step) {
    const auto [reset, update, candidate, memory, previous, d_output, real] = next;
    next = fetch(step - 1);
    d_state = (d_state + d_output) * real;
    const float d_candidate = d_state * (1 - update) * (1 - candidate * candidate);
    const float d_update = d_state * ((step ? previous : 0) - candidate) * update * (1 - update);
    const float d_memory = d_candidate * reset;
    const float d_reset = d_memory * memory * (1 - reset);
    float* three = vectors + step % 2 * 3 * kVector;
    if (at.stores) {
      const float own = OfLane(at.lane, d_reset, d_update, d_candidate, d_memory);
      d_gates[(at.Row(at.At(step, length)) * 4 + at.lane) * HIDDEN + at.unit] = own;
      if (at.lane != 2) three[min(at.lane, 2) * kVector + at.slot] = own;
    }
    __syncthreads();
    const float* part = three + at.lane * kPartStride;
    d_state = d_state * update + SumOfLanes(Dot(weights[0], part) + Dot(weights[1], part + kVector) +
                                            Dot(weights[2], part + 2 * kVector));
  }
}

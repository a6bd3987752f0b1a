// Runs the CUDA kernels' source on a CPU: a thread for each of a block's, and one block at a time.
#include <algorithm>
#include <barrier>
#include <cmath>
#include <mutex>
#include <thread>
#include <vector>

#define __device__
#define __global__
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(threads)
#define __expf std::exp
#define __fdividef(above, below) ((above) / (below))

using std::max, std::min;

struct float4 {
  float x, y, z, w;
};
struct Position {
  unsigned x, y;
};

static thread_local Position threadIdx, blockIdx;
static std::barrier<>* block;

static void __syncthreads() { block->arrive_and_wait(); }

static void atomicMax(int* highest, int value) {
  static std::mutex lock;
  const std::lock_guard held(lock);
  *highest = max(*highest, value);
}

static float __shfl_xor_sync(unsigned, float value, unsigned flipped) {
  static float offered[1024];
  offered[threadIdx.x] = value;
  __syncthreads();
  value = offered[threadIdx.x ^ flipped];
  __syncthreads();
  return value;
}

#include "cuda/gru_scan.cu"

// `kernel` counts in the order of cuda.KERNELS.
extern "C" void launch(int kernel, float** a, int members, int width, int texts) {
  std::barrier<> barrier(kThreads);
  block = &barrier;
  std::vector<std::jthread> threads;
  for (unsigned thread = 0; thread < kThreads; ++thread)
    threads.emplace_back([=] {
      threadIdx = {thread, 0};
      for (int number = 0; number < members * 2 * texts; ++number) {
        blockIdx = {unsigned(number % (2 * texts)), unsigned(number / (2 * texts))};
        if (kernel == 0) forward(a[0], a[1], a[2], a[3], a[4], a[5], width, texts);
        if (kernel == 1) forward_saving(a[0], a[1], a[2], a[3], a[4], a[5], a[6], width, texts);
        if (kernel == 2) backward(a[0], a[1], a[2], a[3], a[4], a[5], width, texts);
        __syncthreads();
      }
    });
}

// Times CUB and Thrust on the work of `gpulab kernel`, and prints gpulab's result format.
//
//   nvcc -O3 -std=c++17 -arch=native scripts/peers/cub.cu -o cub-peer
//   ./cub-peer [MIB] > cub.json          MIB is the size of the input, 1024 unless given

#include <thrust/execution_policy.h>
#include <thrust/functional.h>
#include <thrust/transform.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cub/cub.cuh>
#include <vector>

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "cub-peer: %s\n", cudaGetErrorString(status));
  std::exit(3);
}

template <class T>
static T* allocate(size_t count) {
  T* memory;
  check(cudaMalloc(&memory, count * sizeof(T)));
  return memory;
}

// Random words, and the small whole numbers that the labs add up.
__global__ void generate(uint32_t* words, float* numbers, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  uint64_t z = (i + 1) * 0x9e3779b97f4a7c15ull;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ull;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebull;
  words[i] = z >> 32;
  numbers[i] = float(int(words[i] % 16) * 2 - 15);
}

// Holds the stream while the samples are queued, so that queueing is not timed.
__global__ void hold(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {}
}

// Comes before a row. As a static of `report`, each instance of that template would have its own.
static const char* separator = "";

// Prints a row for the median of 15 runs, which do `amount` bytes or keys of work each.
template <class Run>
static void report(const char* name, const char* peer, double amount, const char* unit, Run run) {
  std::vector<cudaEvent_t> marks(16);
  for (auto& mark : marks) check(cudaEventCreate(&mark));
  run();
  hold<<<1, 1>>>(5000000);
  for (size_t i = 0; i < marks.size(); i++) {
    if (i > 0) run();
    check(cudaEventRecord(marks[i]));
  }
  check(cudaDeviceSynchronize());
  std::vector<float> ms(marks.size() - 1);
  for (size_t i = 0; i < ms.size(); i++) {
    check(cudaEventElapsedTime(&ms[i], marks[i], marks[i + 1]));
  }
  std::sort(ms.begin(), ms.end());
  double us = 1e3 * ms[ms.size() / 2];
  std::printf(
      "%s\n  {\"lab\": \"kernel\", \"case\": \"%s\", \"variant\": \"%s\", \"source\": \"gpu\", "
      "\"status\": \"ok\", \"time_us\": %.2f, \"spread\": %.4f, \"value\": %.2f, \"unit\": \"%s\"}",
      separator, name, peer, us, 1e3 * (ms.back() - ms.front()) / us, amount / us / 1e3, unit);
  separator = ",";
}

// CUB is called once to size its scratch memory, which is then allocated outside the timing.
template <class Call>
static void report_cub(const char* name, double amount, const char* unit, Call call) {
  size_t bytes = 0;
  check(call(nullptr, bytes));
  char* scratch = allocate<char>(bytes + 1);
  report(name, "cub", amount, unit, [&] { check(call(scratch, bytes)); });
  check(cudaFree(scratch));
}

struct InLowerHalf {
  __device__ bool operator()(uint32_t value) const { return value < 1u << 31; }
};

int main(int argc, char** argv) {
  char* rest = nullptr;
  long mib = argc > 1 ? std::strtol(argv[1], &rest, 10) : 1024;
  if (argc > 2 || (rest && *rest) || mib < 1 || mib > 2047) {
    std::fprintf(stderr, "usage: cub-peer [MIB], from 1 to 2047\n");
    return 2;
  }
  const int bytes = mib << 20, n = bytes / 4;
  auto *words = allocate<uint32_t>(n), *out = allocate<uint32_t>(n), *kept = allocate<uint32_t>(1);
  auto *a = allocate<float>(n), *b = allocate<float>(n), *sums = reinterpret_cast<float*>(out);
  for (float* numbers : {a, b}) generate<<<(n + 255) / 256, 256>>>(words, numbers, n);

  cudaDeviceProp gpu;
  check(cudaGetDeviceProperties(&gpu, 0));
  std::printf("{\"format\": 1, \"machine\": {\"cub\": %d, \"gpus\": [{\"name\": \"%s\"}]},\n",
              CUB_VERSION, gpu.name);
  std::printf(" \"topology\": {\"gpus\": [], \"paths\": []}, \"findings\": [], \"results\": [");
  report("map", "thrust", 3.0 * bytes, "GB/s", [&] {
    thrust::transform(thrust::cuda::par_nosync, a, a + n, b, sums, thrust::plus<float>());
  });
  report_cub("reduce", bytes, "GB/s", [&](void* scratch, size_t& size) {
    return cub::DeviceReduce::Sum(scratch, size, a, sums, n);
  });
  report_cub("histogram", bytes, "GB/s", [&](void* scratch, size_t& size) {
    auto* samples = reinterpret_cast<uint8_t*>(words);
    return cub::DeviceHistogram::HistogramEven(scratch, size, samples, out, 257, 0, 256, bytes);
  });
  report_cub("scan", 2.0 * bytes, "GB/s", [&](void* scratch, size_t& size) {
    return cub::DeviceScan::InclusiveSum(scratch, size, words, out, n);
  });
  report_cub("compaction", 1.5 * bytes, "GB/s", [&](void* scratch, size_t& size) {
    return cub::DeviceSelect::If(scratch, size, words, out, kept, n, InLowerHalf());
  });
  report_cub("sort", n, "Gkeys/s", [&](void* scratch, size_t& size) {
    return cub::DeviceRadixSort::SortKeys(scratch, size, words, out, n);
  });
  std::printf("\n]}\n");
}

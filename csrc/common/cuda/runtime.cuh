// The CUDA runtime, as the kernels use it. tests/emulator replaces this header and sort.cuh.
//
// So that the emulator can run them, kernels use launch() for <<<>>> and get_shared() for
// __shared__, have one-dimensional grids and blocks, and contain no inline PTX.
#pragma once

#include "common/context.h"

namespace vapgn::cuda {

struct Device {
  int multiprocessors;
  int max_shared_bytes;  // of dynamic shared memory per block
};

struct Grid {
  int64_t blocks;
  int threads;
  // A kernel that uses dynamic shared memory must use no static shared memory.
  int dynamic_shared_bytes = 0;
};

}  // namespace vapgn::cuda

#ifdef __CUDACC__

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#define VAPGN_ARCH __CUDA_ARCH__

namespace vapgn::cuda {

inline void check_status(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next call would report it again
  std::string message = std::string("vapgn_ops: CUDA failed: ") + cudaGetErrorString(status);
  if (status == cudaErrorNoKernelImageForDevice) {
    message += ". Reinstall with this GPU's compute capability in TORCH_CUDA_ARCH_LIST";
  } else if (status == cudaErrorInsufficientDriver || status == cudaErrorUnsupportedPtxVersion) {
    message += ". Update the driver, or reinstall with CUDA_HOME at a toolkit that it supports";
  }
  throw std::runtime_error(message);
}

inline int get_attribute(cudaDeviceAttr attribute, const Context& context) {
  int value;
  check_status(cudaDeviceGetAttribute(&value, attribute, context.device));
  return value;
}

// Leaves a margin for any static shared memory that the compiler adds to a kernel.
inline int get_max_dynamic_shared_bytes(const Context& context) {
  return get_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, context) - 1024;
}

// torch has made the device current for its own copy of the runtime, and this does so for ours.
inline Device open_device(const Context& context) {
  check_status(cudaSetDevice(context.device));
  return {get_attribute(cudaDevAttrMultiProcessorCount, context),
          get_max_dynamic_shared_bytes(context)};
}

// The number of blocks of a kernel that the device runs concurrently.
template <class Kernel>
int count_resident_blocks(Kernel kernel, int threads, const Device& device) {
  int per_multiprocessor;
  check_status(
      cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_multiprocessor, kernel, threads, 0));
  return per_multiprocessor * device.multiprocessors;
}

template <class... Params, class... Args>
void launch(void (*kernel)(Params...), Grid grid, const Context& context, const Args&... args) {
  if (grid.blocks == 0) return;
  if (grid.blocks > INT32_MAX) check_status(cudaErrorInvalidConfiguration);
  if (grid.dynamic_shared_bytes > 47 << 10) {
    // Always the maximum, so that concurrent calls cannot lower each other's limit.
    const int limit = get_max_dynamic_shared_bytes(context);
    check_status(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, limit));
  }
  const auto stream = static_cast<cudaStream_t>(context.stream);
  kernel<<<unsigned(grid.blocks), grid.threads, grid.dynamic_shared_bytes, stream>>>(args...);
  check_status(cudaGetLastError());
}

// The block's one object of this type in static shared memory.
template <class T>
__device__ __forceinline__ T& get_shared() {
  __shared__ T object;
  return object;
}

template <class T>
__device__ __forceinline__ T* get_dynamic_shared() {
  extern __shared__ __align__(16) char dynamic_shared[];
  return reinterpret_cast<T*>(dynamic_shared);
}

// 2^x from the special-function unit, within 2 ulp. Subnormal results are 0.
__device__ __forceinline__ float approximate_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// Tells the emulator's checker the extent of a buffer within the scratch.
inline void declare_buffer(void*, size_t) {}

}  // namespace vapgn::cuda

#else
#include "emulator.h"
#endif

// A mock of the CUDA runtime. It runs no kernel: it validates each launch and logs it as JSON.
// The link fails if the kernels' host code calls a runtime function that is not defined here.
#include <cuda_runtime_api.h>
#include <cxxabi.h>

#include <cstdlib>
#include <map>
#include <string>
#include <utility>

#include "backend.h"

namespace {

// The properties of an H100 or H200.
constexpr int kMultiprocessors = 132, kThreadsPerMultiprocessor = 2048, kMaxBlockThreads = 1024;
constexpr int kDefaultSharedBytes = 48 << 10, kOptInSharedBytes = 227 << 10;
constexpr int kDeviceCount = 2, kPtxVersion = 90;

struct Kernel {
  std::string name;
  size_t max_shared_bytes = kDefaultSharedBytes;
};

// In a function, because kernels are registered during static initialisation.
Kernel& get_kernel(const void* function) {
  static std::map<const void*, Kernel> kernels;
  return kernels[function];
}

cudaLaunchConfig_t pushed_config;
cudaError_t last_error = cudaSuccess;
std::string operation_log;

}  // namespace

extern "C" {

// The tests' interface.

int current_device = 0;
cudaError_t launch_status = cudaSuccess;  // what a valid launch returns

const vapgn::Backend* get_backend() { return &vapgn::cuda::backend; }

// One JSON object on each line, for the operations since the last call.
const char* take_log() {
  static std::string taken;
  taken = std::exchange(operation_log, "");
  return taken.c_str();
}

// Stream operations.

static void log_operation(const std::string& name, cudaStream_t stream) {
  operation_log += R"({"name": ")" + name + R"(", "device": )" + std::to_string(current_device) +
                   R"(, "stream": )" + std::to_string(reinterpret_cast<uintptr_t>(stream)) + "}\n";
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void**,
                             size_t shared_bytes, cudaStream_t stream) {
  const Kernel& kernel = get_kernel(function);
  const bool is_valid = grid.x > 0 && block.x > 0 && block.x <= kMaxBlockThreads &&
                        shared_bytes <= kernel.max_shared_bytes;
  if (!is_valid) return last_error = cudaErrorInvalidConfiguration;
  if (launch_status != cudaSuccess) return last_error = launch_status;
  log_operation(kernel.name, stream);
  return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function,
                                void** arguments) {
  return cudaLaunchKernel(function, config->gridDim, config->blockDim, arguments,
                          config->dynamicSmemBytes, config->stream);
}

cudaError_t cudaMemsetAsync(void* memory, int, size_t, cudaStream_t stream) {
  if (!memory) return last_error = cudaErrorInvalidValue;
  log_operation("memset", stream);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void*, const void*, size_t, cudaMemcpyKind, cudaStream_t stream) {
  log_operation("memcpy", stream);
  return cudaSuccess;
}

// Devices, kernel attributes and errors.

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDeviceCount) return last_error = cudaErrorInvalidDevice;
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) { return *device = current_device, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) { return *count = kDeviceCount, cudaSuccess; }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  static const std::map<cudaDeviceAttr, int> values{
      {cudaDevAttrMultiProcessorCount, kMultiprocessors},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, kOptInSharedBytes},
      {cudaDevAttrMaxGridDimX, INT32_MAX},
      {cudaDevAttrComputeCapabilityMajor, kPtxVersion / 10},
      {cudaDevAttrComputeCapabilityMinor, kPtxVersion % 10}};
  if (!values.count(attribute)) return last_error = cudaErrorInvalidValue;
  *value = values.at(attribute);
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->ptxVersion = attributes->binaryVersion = kPtxVersion;
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || value > kOptInSharedBytes) {
    return last_error = cudaErrorInvalidValue;
  }
  get_kernel(function).max_shared_bytes = value;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*,
                                                                   int threads, size_t, unsigned) {
  *blocks = kThreadsPerMultiprocessor / threads;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
const char* cudaGetErrorString(cudaError_t) { return "an error of the mock runtime"; }

// What the code that nvcc generates calls, to register kernels and to implement <<<>>>.

void** __cudaRegisterFatBinary(void*) {
  static void* handle;
  return &handle;
}

void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar(void**, ...) {}
char __cudaInitModule(void**) { return 0; }

void __cudaRegisterFunction(void**, const char* function, char*, const char* mangled_name, ...) {
  char* name = abi::__cxa_demangle(mangled_name, nullptr, nullptr, nullptr);
  get_kernel(function).name = name ? name : mangled_name;
  free(name);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void* stream) {
  pushed_config = {grid, block, shared_bytes, static_cast<cudaStream_t>(stream)};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       cudaStream_t* stream) {
  *grid = pushed_config.gridDim, *block = pushed_config.blockDim;
  *shared_bytes = pushed_config.dynamicSmemBytes, *stream = pushed_config.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  return *kernel = function, cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

}  // extern "C"

// Scratch memory for the CPU kernels: aligned for any vector, and not initialised.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>

namespace vapgn::VAPGN_BACKEND {

// Requests huge pages for a large array that is about to be filled. Faults and misses of small
// pages would otherwise cost as much as sorting does.
inline void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t first = (uintptr_t(memory) + kHugePage - 1) / kHugePage * kHugePage;
  const uintptr_t end = (uintptr_t(memory) + bytes) / kHugePage * kHugePage;
  if (memory && first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t count) {
    void* memory;
    if (posix_memalign(&memory, 64, count * sizeof(T)) != 0) throw std::bad_alloc();
    prefer_huge_pages(memory, count * sizeof(T));
    data_.reset(static_cast<T*>(memory));
  }

  T* data() const { return data_.get(); }
  T& operator[](int64_t i) const { return data_.get()[i]; }

 private:
  struct Free {
    void operator()(T* memory) const { free(memory); }
  };
  std::unique_ptr<T, Free> data_;
};

}  // namespace vapgn::VAPGN_BACKEND

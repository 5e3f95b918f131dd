// A view of one point cloud within a padded batch.
#pragma once

#include "common/scalar.h"

namespace vapgn::VAPGN_BACKEND {

// The rows within the cloud's length.
template <class T>
struct Cloud {
  const T* points;
  int length, dim;

  VAPGN_INLINE const T* operator[](int i) const { return points + int64_t(i) * dim; }
};

// The length of cloud b, or -1 if it is outside [0, size]. Null `lengths` means full clouds.
VAPGN_INLINE int read_length(const int64_t* lengths, int64_t b, int size) {
  return !lengths ? size : lengths[b] >= 0 && lengths[b] <= size ? int(lengths[b]) : -1;
}

}  // namespace vapgn::VAPGN_BACKEND

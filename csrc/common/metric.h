// The distances that the ops on points support.
#pragma once

namespace vapgn {

enum class Metric { kSquared, kEuclidean, kManhattan };

}  // namespace vapgn

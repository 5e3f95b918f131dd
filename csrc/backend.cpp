// Compiled once for each back end, whose sources define the kernels.
#include "backend.h"

namespace vapgn::VAPGN_BACKEND {

#define VAPGN_DECLARE_FUNCTION(Type, name) Type name;
VAPGN_FOR_EACH_KERNEL(VAPGN_DECLARE_FUNCTION)

#define VAPGN_TAKE_ADDRESS(Type, name) &name,
const Backend backend{VAPGN_FOR_EACH_KERNEL(VAPGN_TAKE_ADDRESS)};

}  // namespace vapgn::VAPGN_BACKEND

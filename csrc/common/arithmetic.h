// The arithmetic of the back end being compiled. Formulas that CPU and CUDA share include this,
// because overloads for vectors must be declared before the templates that call them.
#pragma once

#ifdef VAPGN_SIMD
#include "common/cpu/simd.h"
#else
#include "common/scalar.h"
#endif

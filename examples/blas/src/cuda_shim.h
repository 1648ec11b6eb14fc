// Just enough CUDA to build the .cu files for NVIDIA with plain clang, and no toolkit headers.
#include <__clang_cuda_builtin_vars.h>
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __launch_bounds__(n) __attribute__((launch_bounds(n)))

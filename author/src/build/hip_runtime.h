// kpm's stand-in for ROCm's header: enough HIP for simple kernels to build with clang alone.
#pragma once
#include <stddef.h>

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(n) __attribute__((aligned(n)))
#define __launch_bounds__(threads, ...) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#define __KPM_INLINE static __device__ __forceinline__

struct dim3 { unsigned x, y, z; };
struct __align__(8) float2 { float x, y; };
struct __align__(16) float4 { float x, y, z, w; };
struct __align__(8) int2 { int x, y; };
struct __align__(16) int4 { int x, y, z, w; };
__KPM_INLINE float2 make_float2(float x, float y) { return {x, y}; }
__KPM_INLINE float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

#define __KPM_AXES(name) \
  (dim3{__builtin_amdgcn_##name##_x(), __builtin_amdgcn_##name##_y(), __builtin_amdgcn_##name##_z()})
#define threadIdx __KPM_AXES(workitem_id)
#define blockIdx __KPM_AXES(workgroup_id)
#define blockDim __KPM_AXES(workgroup_size)
// The hardware counts a grid in threads.
__KPM_INLINE dim3 __kpm_blocks(dim3 threads, dim3 block) {
  return {threads.x / block.x, threads.y / block.y, threads.z / block.z};
}
#define gridDim __kpm_blocks(__KPM_AXES(grid_size), blockDim)

__KPM_INLINE void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
__KPM_INLINE void __threadfence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }

template <class T, class U> __KPM_INLINE T atomicAdd(T *address, U value) {
  return __hip_atomic_fetch_add(address, T(value), __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
template <class T> __KPM_INLINE T min(T a, T b) { return b < a ? b : a; }
template <class T> __KPM_INLINE T max(T a, T b) { return a < b ? b : a; }

// Only those that LLVM expands by itself. The rest are in ROCm's device libraries.
#define __KPM_UNARY(name) __KPM_INLINE float name(float x) { return __builtin_##name(x); }
__KPM_UNARY(fabsf) __KPM_UNARY(floorf) __KPM_UNARY(ceilf) __KPM_UNARY(sqrtf)
__KPM_UNARY(expf) __KPM_UNARY(exp2f) __KPM_UNARY(logf) __KPM_UNARY(log2f)
__KPM_INLINE float rsqrtf(float x) { return 1.f / __builtin_sqrtf(x); }
__KPM_INLINE float fminf(float a, float b) { return __builtin_fminf(a, b); }
__KPM_INLINE float fmaxf(float a, float b) { return __builtin_fmaxf(a, b); }
__KPM_INLINE float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

// One sum for each 256 numbers.
extern "C" __global__ void __launch_bounds__(256) block_sums(int n, const float *x, float *sums) {
  __shared__ float partial[256];
  int t = threadIdx.x, i = blockIdx.x * 256 + t;
  partial[t] = i < n ? x[i] : 0.f;
  for (int step = 128; step; step /= 2) {
    __syncthreads();
    if (t < step) partial[t] += partial[t + step];
  }
  if (t == 0) sums[blockIdx.x] = partial[0];
}

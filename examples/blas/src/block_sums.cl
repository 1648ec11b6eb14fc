// One sum for each 256 numbers.
kernel __attribute__((reqd_work_group_size(256, 1, 1)))
void block_sums(int n, global const float *x, global float *sums) {
  local float partial[256];
  int t = get_local_id(0), i = get_global_id(0);
  partial[t] = i < n ? x[i] : 0.f;
  for (int step = 128; step; step /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (t < step) partial[t] += partial[t + step];
  }
  if (t == 0) sums[get_group_id(0)] = partial[0];
}

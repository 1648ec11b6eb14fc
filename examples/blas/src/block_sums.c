// One sum for each 256 numbers.
void block_sums(int n, const float *restrict x, float *restrict sums) {
  for (int start = 0; start < n; start += 256) {
    float sum = 0;
    for (int i = start; i < n && i < start + 256; i++) sum += x[i];
    sums[start / 256] = sum;
  }
}

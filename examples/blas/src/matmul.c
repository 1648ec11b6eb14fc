void matmul(int n, const float *restrict a, const float *restrict b, float *restrict c) {
  for (int row = 0; row < n; row++)
    for (int k = 0; k < n; k++)
      for (int column = 0; column < n; column++) {
        float before = k ? c[row * n + column] : 0;
        c[row * n + column] = before + a[row * n + k] * b[k * n + column];
      }
}

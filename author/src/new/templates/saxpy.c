// A CPU kernel is a plain C function. It is called once, whatever the grid.
void saxpy(int n, float a, const float *restrict x, float *restrict y) {
  for (int i = 0; i < n; i++) y[i] += a * x[i];
}

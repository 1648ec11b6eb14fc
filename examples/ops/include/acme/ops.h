#ifndef ACME_OPS_H
#define ACME_OPS_H

#ifdef __cplusplus
extern "C" {
#endif

/* Multiplies `count` numbers in host memory by `factor`, on the GPU. `type` is 'f' for float or 'd'
   for double. Returns 0, or CUDA's error. */
int acme_scale(char type, void *numbers, int count, double factor);

#ifdef __cplusplus
}
#endif

#endif

#include <acme/ops.h>

template <class T, int PerThread> __global__ void scale(T *numbers, int count, T factor) {
    int first = (blockIdx.x * blockDim.x + threadIdx.x) * PerThread;
    for (int i = first; i < first + PerThread && i < count; ++i) numbers[i] *= factor;
}

// The choice of kernel is the vendor's secret, and stays in machine code.
template <class T> static cudaError_t dispatch(T *host, int count, T factor) {
    if (count < 1) return cudaSuccess;
    T *numbers;
    size_t bytes = count * sizeof(T);
    if (cudaError_t error = cudaMalloc(&numbers, bytes)) return error;
    cudaMemcpy(numbers, host, bytes, cudaMemcpyHostToDevice);
    if (count < 4096)
        scale<T, 1><<<(count + 127) / 128, 128>>>(numbers, count, factor);
    else
        scale<T, 4><<<(count + 1023) / 1024, 256>>>(numbers, count, factor);
    cudaMemcpy(host, numbers, bytes, cudaMemcpyDeviceToHost);
    cudaFree(numbers);
    return cudaGetLastError();
}

int acme_scale(char type, void *numbers, int count, double factor) {
    switch (type) {
    case 'f': return dispatch<float>(static_cast<float *>(numbers), count, factor);
    case 'd': return dispatch<double>(static_cast<double *>(numbers), count, factor);
    default: return cudaErrorInvalidValue;
    }
}

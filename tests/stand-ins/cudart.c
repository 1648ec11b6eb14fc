/* A stand-in for the CUDA runtime. It logs the entries that a library registers and the kernels that
   it launches, and runs none of them. Device memory is host memory. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { unsigned x, y, z; } dim3;
static struct { const void *stub; const char *name; } kernels[64];
static int kernel_count;
static dim3 next_grid, next_block;

#define LOG(...) do { \
    FILE *log = fopen(getenv("STAND_IN_LOG"), "a"); \
    fprintf(log, __VA_ARGS__); \
    fclose(log); \
} while (0)

static uint64_t number(const char *at, size_t bytes) {
    uint64_t value = 0;
    memcpy(&value, at, bytes);
    return value;
}

/* The wrapper holds a magic number, a version, and the fat binary's address. */
void **__cudaRegisterFatBinary(void **wrapper) {
    const char *fatbin = wrapper[1], *end = fatbin + 16 + number(fatbin + 8, 8);
    for (const char *at = fatbin + 16; at < end; at += number(at + 4, 4) + number(at + 8, 8))
        LOG("register %s_%d\n", number(at, 2) == 1 ? "compute" : "sm", (int)number(at + 28, 4));
    return wrapper;
}

void __cudaRegisterFunction(void **module, const void *stub, char *symbol, const char *name) {
    kernels[kernel_count].stub = stub;
    kernels[kernel_count++].name = name;
}

int __cudaGetKernel(const char **kernel, const void *stub) {
    for (int i = 0; i < kernel_count; i++)
        if (kernels[i].stub == stub) *kernel = kernels[i].name;
    return 0;
}

int __cudaLaunchKernel(const char *kernel, dim3 grid, dim3 block) {
    LOG("launch %s %u %u\n", kernel, grid.x, block.x);
    return 0;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block) {
    next_grid = grid, next_block = block;
    return 0;
}

int __cudaPopCallConfiguration(dim3 *grid, dim3 *block) {
    *grid = next_grid, *block = next_block;
    return 0;
}

int cudaMalloc(void **memory, size_t bytes) { return !(*memory = malloc(bytes)); }
int cudaMemcpy(void *to, const void *from, size_t bytes) { return !memcpy(to, from, bytes); }
int cudaFree(void *memory) { return free(memory), 0; }
int cudaGetLastError(void) { return 0; }
char __cudaInitModule(void **module) { return 0; }
void __cudaRegisterFatBinaryEnd(void **module) {}
void __cudaUnregisterFatBinary(void **module) {}

// Prints what NVIDIA's calculator says over a grid. Each line is: SM, registers, static and
// dynamic shared bytes, threads, barriers, and the blocks that stay resident.
#include <cuda_occupancy.h>
#include <stdio.h>

// What the driver reports of each architecture.
static const struct { int sm, threads, shared_kib, block_kib; } devices[] = {
    {50, 2048, 64, 48},    {52, 2048, 96, 48},    {53, 2048, 64, 48},    {60, 2048, 64, 48},
    {61, 2048, 96, 48},    {62, 2048, 64, 48},    {70, 2048, 96, 96},    {75, 1024, 64, 64},
    {80, 2048, 164, 163},  {86, 1536, 100, 99},   {87, 1536, 164, 163},  {89, 1536, 100, 99},
    {90, 2048, 228, 227},  {100, 2048, 228, 227}, {103, 2048, 228, 227}, {107, 1024, 228, 227},
    {110, 1536, 228, 227}, {120, 1536, 100, 99},  {121, 1536, 100, 99},
};
static const int register_counts[] = {8, 32, 33, 41, 64, 72, 100, 128, 168, 255};
static const int static_sizes[] = {0, 4000, 16384, 49152};
static const int dynamic_sizes[] = {0, 3100, 52224, 200000};
static const int block_sizes[] = {1, 32, 64, 96, 128, 200, 256, 384, 640, 1024};
static const int barrier_counts[] = {0, 1, 3, 16};

int main() {
    for (auto device : devices) {
        cudaOccDeviceProp properties;
        properties.computeMajor = device.sm / 10;
        properties.computeMinor = device.sm % 10;
        properties.maxThreadsPerBlock = 1024;
        properties.maxThreadsPerMultiprocessor = device.threads;
        properties.regsPerBlock = device.sm == 53 || device.sm == 62 ? 32768 : 65536;
        properties.regsPerMultiprocessor = 65536;
        properties.warpSize = 32;
        properties.sharedMemPerBlock = 48 * 1024;
        properties.sharedMemPerMultiprocessor = device.shared_kib * 1024;
        properties.sharedMemPerBlockOptin = device.block_kib * 1024;
        properties.reservedSharedMemPerBlock = device.sm >= 80 ? 1024 : 0;
        properties.numSms = 1;

        for (int registers : register_counts)
        for (int shared : static_sizes)
        for (int dynamic : dynamic_sizes)
        for (int threads : block_sizes)
        for (int barriers : barrier_counts) {
            cudaOccFuncAttributes kernel;
            kernel.maxThreadsPerBlock = 1024;
            kernel.numRegs = registers;
            kernel.sharedSizeBytes = shared;
            kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
            kernel.maxDynamicSharedSizeBytes = dynamic;
            kernel.numBlockBarriers = barriers;
            cudaOccDeviceState state;
            cudaOccResult result;
            if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &properties, &kernel, &state,
                                                        threads, dynamic) != CUDA_OCC_SUCCESS) {
                fprintf(stderr, "the calculator refuses sm_%d\n", device.sm);
                return 1;
            }
            printf("%d %d %d %d %d %d %d\n", device.sm, registers, shared, dynamic, threads,
                   barriers, result.activeBlocksPerMultiprocessor);
        }
    }
}

/* Load and launch the compute kernels that kpm installed.
 *
 * A function that can fail returns a status, and sets `*out` to NULL if it fails.
 * Text ends in a NUL. Handles may be shared between threads, and freed in any order.
 * Freeing the last one that holds a module waits for any of its kernels that are still queued. */

#ifndef KPM_H
#define KPM_H

/* Generated. In runtime/capi, run: cbindgen src/lib.rs -c cbindgen.toml -o include/kpm.h */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// `data` points to one number. The count is not used.
#define KPM_VALUE 1

// `data` is host memory that the kernel reads.
#define KPM_INPUT 2

// `data` is host memory that the kernel may read and write. It overlaps no other host buffer.
#define KPM_OUTPUT 3

// `data` is an address on the CUDA or HIP device, or the CPU. The type and count are not used.
// NULL is nothing, for an optional pointer.
#define KPM_DEVICE 4

// Like `KPM_DEVICE`, with a type and a count that are checked.
#define KPM_DEVICE_ARRAY 5

// `data` is a struct, or raw bytes, to pass by value. The count is its size; the type is not used.
#define KPM_BYTES 6

// `data` is `count` more arguments: a struct's fields, which kpm lays out as they are declared.
#define KPM_FIELDS 7

#define KPM_I8 1

#define KPM_I16 2

#define KPM_I32 3

#define KPM_I64 4

#define KPM_U8 5

// Also the bits of an `f16` or a `bf16`.
#define KPM_U16 6

#define KPM_U32 7

#define KPM_U64 8

#define KPM_F32 9

#define KPM_F64 10

#define KPM_BOOL 11

// How a call ended. Later versions may add failures.
enum kpm_status
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  KPM_OK = 0,
  // There is no such project, bundle, package, module, kernel or device.
  KPM_ERROR_NOT_FOUND = 1,
  // The lockfile has it and the store or bundle does not. The message gives the command to run.
  KPM_ERROR_NOT_INSTALLED = 2,
  // No variant fits the device, or the project's policy forbids the one that does.
  KPM_ERROR_NOTHING_FITS = 3,
  // A signature or digest is wrong, or the release was revoked.
  KPM_ERROR_INTEGRITY = 4,
  // An argument is NULL or malformed.
  KPM_ERROR_INVALID_ARGUMENT = 5,
  // A driver refused to load or launch the code.
  KPM_ERROR_DRIVER = 6,
  // Anything else, such as a file that cannot be read.
  KPM_ERROR_OTHER = 7,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum kpm_status kpm_status;
#else
typedef int32_t kpm_status;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// A list of this machine's devices.
typedef struct kpm_devices kpm_devices;

// One kernel of a module.
typedef struct kpm_kernel kpm_kernel;

// The variant of a module that was chosen for a device.
typedef struct kpm_module kpm_module;

// A locked package whose signature has been verified.
typedef struct kpm_package kpm_package;

// A folder with a `kpm.lock`, or a bundle.
typedef struct kpm_project kpm_project;

// One device. Later versions add fields at the end.
typedef struct kpm_device_facts {
  // What to pass as a `device`, such as `cuda:1`.
  const char *id;
  // Such as `cuda`, `opencl` or `cpu`.
  const char *api;
  // The product's name.
  const char *name;
  // Such as `sm_90@12.4`.
  const char *profile;
} kpm_device_facts;

// What it takes to launch a kernel. Later versions add fields at the end.
typedef struct kpm_kernel_facts {
  const char *name;
  // The entry point to ask a driver for.
  const char *symbol;
  // Such as `n: i32` and `x: *const f32`, then NULL. NULL if the package does not declare them.
  const char *const *arguments;
  // The arguments that follow those and are passed as zero, then NULL.
  const char *const *hidden_arguments;
  // The block size that it is declared or compiled for, or zeros.
  uint32_t block[3];
  // The dynamic shared memory that each block needs.
  uint32_t dynamic_shared_bytes;
  // Static shared memory for each block, or -1 if the module does not record it.
  int64_t shared_bytes;
  // Registers for each thread, or -1 if the module does not record them.
  int64_t registers;
  // The blocks in each cluster, or zeros.
  uint32_t cluster[3];
  // The blocks that a launch starts for each one in the caller's grid.
  uint32_t grid_multiplier[3];
  // What its code assumes, such as `n % 16 == 0`, then NULL.
  const char *const *assumptions;
  // What it was compiled for, such as `BLOCK=1024`, then NULL.
  const char *const *constants;
  // Whether all its blocks must run at once.
  bool is_cooperative;
} kpm_kernel_facts;

// The shape of a launch. Start from zeros: later versions add fields at the end.
typedef struct kpm_launch {
  // `sizeof(kpm_launch)`.
  size_t size;
  // The blocks. A zero after the first counts as 1, and if the first is zero nothing runs.
  // For any other grid, a CPU kernel is called once.
  uint32_t grid[3];
  // The threads in each block, filled likewise. All zeros is the size that the kernel declares.
  uint32_t block[3];
  // For each block. Zero is what the kernel declares.
  uint32_t dynamic_shared_bytes;
  // Queue on `stream` even though it is NULL, which is the default stream.
  bool use_stream;
  // A CUDA or HIP stream to queue on. Without host buffers, the launch then does not wait.
  void *stream;
  // The blocks in each cluster, filled likewise. All zeros is what the kernel declares.
  uint32_t cluster[3];
  // Not zero: run all blocks at once. A kernel that is known to need this gets it anyway.
  uint32_t cooperative;
} kpm_launch;

// One argument of a launch. Host memory is copied to a GPU, and an output is copied back.
// It never grows: later versions add ways of passing.
typedef struct kpm_argument {
  // Such as `KPM_VALUE` or `KPM_INPUT`.
  uint32_t passing;
  // The type of the number or of the buffer's elements, such as `KPM_F32`.
  uint32_t element;
  const void *data;
  // The elements in a buffer.
  size_t count;
} kpm_argument;

// What a module is. Later versions add fields at the end.
typedef struct kpm_module_facts {
  const char *name;
  // Verified, and as their compiler wrote them. PTX is followed by a NUL that `size` omits.
  const uint8_t *bytes;
  size_t size;
  // The SHA-256 of the bytes, as `sha256:<hex>`.
  const char *digest;
  // Such as `cubin`, `ptx`, `hsaco`, `cpu` or `file`.
  const char *kind;
  // Such as `sm_90a`, `compute_80` or `x86-64-v3`.
  const char *target;
  // The device's API, such as `cuda`, `opencl` or `cpu`. NULL for a data file.
  const char *api;
  // Why this variant was chosen, as a sentence for people.
  const char *reason;
  // The profile whose pin fixed the choice. NULL if a driver update could change it.
  const char *pinned_by;
  // The names of its kernels, then NULL.
  const char *const *kernels;
  // Whether the bytes still have to be compiled for the device.
  bool is_ir;
} kpm_module_facts;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Lists this machine's devices, the preferred first. One GPU appears once for each API.
// This opens each installed driver.
kpm_status kpm_devices_list(struct kpm_devices **out);

// The device at `index`, which lasts until the list is freed. NULL past the end, or for NULL.
const struct kpm_device_facts *kpm_devices_describe(const struct kpm_devices *devices,
                                                    size_t index);

// Frees a list of devices. NULL is allowed.
void kpm_devices_free(struct kpm_devices *devices);

// Frees a kernel. NULL is allowed.
void kpm_kernel_free(struct kpm_kernel *kernel);

// Its launch facts, which last until the kernel is freed. NULL gives NULL.
const struct kpm_kernel_facts *kpm_kernel_describe(const struct kpm_kernel *kernel);

// A new handle to the module that holds the kernel.
kpm_status kpm_kernel_module(const struct kpm_kernel *kernel, struct kpm_module **out);

// The module's kernel with this name.
kpm_status kpm_module_kernel(const struct kpm_module *module,
                             const char *name,
                             struct kpm_kernel **out);

// Runs a kernel on its module's device. The arguments are checked against what the package
// declares. A buffer with no declared length, or given as `KPM_DEVICE`, must be long enough.
kpm_status kpm_kernel_launch(const struct kpm_kernel *kernel,
                             const struct kpm_launch *launch,
                             const struct kpm_argument *arguments,
                             size_t count);

// Frees a module. NULL is allowed.
void kpm_module_free(struct kpm_module *module);

// Its bytes and facts, which last until the module is freed. NULL gives NULL.
const struct kpm_module_facts *kpm_module_describe(const struct kpm_module *module);

// Opens a project's folder, a bundle's folder or a `.kbundle` file. With NULL, it opens
// `$KPM_PROJECT`, or the nearest project from the current folder upwards, or that folder's bundle.
kpm_status kpm_project_open(const char *path, struct kpm_project **out);

// Opens the contents of a `.kbundle` file. They are not copied, and must stay as they are until
// the project and every handle that came from it have been freed.
kpm_status kpm_project_open_memory(const void *bundle, size_t size, struct kpm_project **out);

// Frees a project. NULL is allowed.
void kpm_project_free(struct kpm_project *project);

// Opens a locked package by its name, such as `acme/blas`.
kpm_status kpm_project_package(const struct kpm_project *project,
                               const char *name,
                               struct kpm_package **out);

// Frees a package. NULL is allowed.
void kpm_package_free(struct kpm_package *package);

// Loads a module, or a data file by its path.
//
// `device` is one in this machine (`cuda:1`, `cpu`, a UUID or a PCI address), or a profile (a name
// from the project, `sm_90@12.4` or a saved file). NULL is the first GPU, or with none the CPU.
kpm_status kpm_package_module(const struct kpm_package *package,
                              const char *name,
                              const char *device,
                              struct kpm_module **out);

// The names of the modules and data files that a device gets, then NULL, in the order fastest to
// load. They last until the package is freed. `device` is as for `kpm_package_module`.
kpm_status kpm_package_modules(const struct kpm_package *package,
                               const char *device,
                               const char *const **out);

// Finds a kernel by its name alone, or with constants: `matmul{BLOCK=128}`.
// `device` is as for `kpm_package_module`.
kpm_status kpm_package_kernel(const struct kpm_package *package,
                              const char *name,
                              const char *device,
                              struct kpm_kernel **out);

// What failed, the evidence and the next step, for this thread's last call that failed.
// It is never NULL, and is valid until another call fails on this thread.
const char *kpm_last_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* KPM_H */

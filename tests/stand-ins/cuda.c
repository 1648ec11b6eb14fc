// A stand-in for NVIDIA's libcuda.so.1. See common.h.
//
//   STAND_IN_CUDA_GPUS     such as "sm_120/101376 sm_86", with the shared memory that a block may have
//   STAND_IN_CUDA_VERSION  such as 12.8
//   STAND_IN_CUBIN         a cubin of ELF ABI 7. "Compiling" PTX gives it, relabelled for the GPU
//   STAND_IN_CUDA_MODEL    what to call its GPUs
//   STAND_IN_IMAGES        a folder that gets a copy of each cubin that is loaded
#include "common.h"

enum { UNSUPPORTED_PTX = 222, STACK_DEPTH = 8, LARGEST_CUBIN = 1 << 20 };

static int major, minor;
static __thread int contexts[STACK_DEPTH], depth;

#define NEEDS_CONTEXT if (!depth) return INVALID_CONTEXT
static int current(void) { return contexts[depth - 1]; }
static int sm_of(int gpu) { return atoi(gpus[gpu] + strlen("sm_")); }

int cuInit(unsigned flags) {
  MAY_FAIL;
  sscanf(setting("STAND_IN_CUDA_VERSION"), "%d.%d", &major, &minor);
  install_gpus(setting("STAND_IN_CUDA_GPUS"));
  if (getenv("CUDA_VISIBLE_DEVICES")) show_only(getenv("CUDA_VISIBLE_DEVICES"));
  return flags ? INVALID_VALUE : visible ? 0 : NO_DEVICE;
}

int cuGetErrorName(int status, const char **name) {
  *name = status == NO_BINARY ? "CUDA_ERROR_NO_BINARY_FOR_GPU"
        : status == 803 ? "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" : NULL;
  return *name ? 0 : INVALID_VALUE;
}

int cuDriverGetVersion(int *version) { *version = major * 1000 + minor * 10; return 0; }
int cuDeviceGetCount(int *count) { MAY_FAIL; *count = visible; return 0; }
int cuDeviceGet(int *gpu, int ordinal) { NEEDS_DEVICE(ordinal); *gpu = numbers[ordinal]; return 0; }
int cuDeviceGetName(char *name, int size, int gpu) {
  snprintf(name, size, "%s %d", getenv("STAND_IN_CUDA_MODEL") ?: "Stand-in GPU", gpu);
  return 0;
}
int cuDeviceGetUuid(char *uuid, int gpu) { memset(uuid, 0xa0 + gpu, 16); return 0; }

int cuDeviceGetAttribute(int *value, int attribute, int gpu) {
  const char *shared = strchr(gpus[gpu], '/');
  int sm = sm_of(gpu);
  switch (attribute) {
  case 10: *value = 32; return 0;                                 // warp size
  case 12: case 13: case 16: case 36: case 37: case 39: case 81: *value = 65536; return 0; // what Triton only reports
  case 18: *value = sm == 87 || sm == 101 || sm == 110; return 0; // integrated
  case 33: *value = 1 + gpu; return 0;                            // PCI bus
  case 34: case 50: *value = 0; return 0;                         // PCI device and domain
  case 75: *value = sm / 10; return 0;
  case 76: *value = sm % 10; return 0;
  case 97: *value = shared ? atoi(shared + 1) : 101376; return 0;
  default: return INVALID_VALUE;
  }
}

int cuDevicePrimaryCtxRetain(char **context, int gpu) { *context = gpus[gpu]; return 0; }
int cuCtxPushCurrent_v2(char (*context)[64]) {
  if (depth == STACK_DEPTH) return INVALID_CONTEXT;
  contexts[depth++] = context - gpus;
  return 0;
}
int cuCtxPopCurrent_v2(char **context) { NEEDS_CONTEXT; *context = gpus[contexts[--depth]]; return 0; }

static int compile(const char *ptx) {
  const char *version = strstr(ptx, "\n.version "), *target = strstr(ptx, "\n.target sm_");
  if (!version || !target) return INVALID_IMAGE;
  int isa_major = 0, isa_minor = 0;
  sscanf(version, " .version %d.%d", &isa_major, &isa_minor);
  int newest = (major - 4) * 10 + minor - (major == 12 && minor >= 6);
  if (isa_major * 10 + isa_minor > newest) return UNSUPPORTED_PTX;
  if (atoi(target + strlen("\n.target sm_")) > sm_of(current())) return NO_BINARY;
  record("compile", "PTX", current());
  return 0;
}

static void keep_copy(const Elf64_Ehdr *image) {
  static int count;
  char path[4096];
  snprintf(path, sizeof path, "%s/%d-%d.cubin", setting("STAND_IN_IMAGES"), getpid(), count++);
  size_t sections = image->e_shoff + image->e_shnum * image->e_shentsize;
  size_t segments = image->e_phoff + image->e_phnum * image->e_phentsize;
  FILE *file = fopen(path, "wb");
  fwrite(image, 1, sections > segments ? sections : segments, file);
  fclose(file);
}

int cuModuleLoadDataEx(int **module, const void *image, unsigned count, int *options, void **values) {
  MAY_FAIL;
  NEEDS_CONTEXT;
  if (memcmp(image, ELFMAG, SELFMAG)) return compile(image) ?: load(module, "PTX", current());
  const Elf64_Ehdr *header = image;
  int sm = header->e_flags >> (header->e_ident[EI_ABIVERSION] == 7 ? 0 : 8) & 0xff;
  if (sm / 10 != sm_of(current()) / 10 || sm > sm_of(current())) return NO_BINARY;
  if (*setting("STAND_IN_IMAGES")) keep_copy(header);
  char name[16];
  snprintf(name, sizeof name, "sm_%d", sm);
  return load(module, name, current());
}

int cuModuleUnload(int *module) { return unload(module); }
int cuModuleGetFunction(Function **function, int *module, const char *name) { return find_function(function, module, name); }
int cuFuncSetAttribute(Function *function, int attribute, int value) {
  if (attribute == 14) trace("allow", "large clusters", function->gpu);
  return 0;
}
int cuStreamSynchronize(void *stream) { MAY_FAIL; NEEDS_CONTEXT; trace("wait", "for stream", current()); return 0; }
int cuCtxSynchronize(void) { NEEDS_CONTEXT; trace("wait", "for device", current()); return 0; }
int cuMemAlloc_v2(Address *address, size_t bytes) { NEEDS_CONTEXT; return allocate(address, bytes); }
int cuMemFree_v2(Address address) { free(host(address)); return 0; }
int cuMemcpyHtoD_v2(Address to, const void *from, size_t bytes) { memcpy(host(to), from, bytes); return 0; }
int cuMemcpyDtoH_v2(void *to, Address from, size_t bytes) { memcpy(to, host(from), bytes); return 0; }

int cuLaunchKernel(Function *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, void *stream, void **parameters, void **extra) {
  MAY_FAIL;
  NEEDS_CONTEXT;
  return launch(function, current(), (Shape){gx, gy, gz, bx, by, bz, shared, stream}, parameters);
}

int cuLaunchCooperativeKernel(Function *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                              unsigned by, unsigned bz, unsigned shared, void *stream, void **parameters) {
  NEEDS_CONTEXT;
  return launch(function, current(), (Shape){gx, gy, gz, bx, by, bz, shared, stream, 1}, parameters);
}

typedef struct { unsigned id, padding, value[16]; } Attribute;
typedef struct { unsigned gx, gy, gz, bx, by, bz, shared; void *stream; Attribute *attributes; unsigned count; } Config;

int cuLaunchKernelEx(const Config *c, Function *function, void **parameters, void **extra) {
  NEEDS_CONTEXT;
  Shape shape = {c->gx, c->gy, c->gz, c->bx, c->by, c->bz, c->shared, c->stream};
  for (const Attribute *it = c->attributes; it < c->attributes + c->count; it++) {
    if (it->id == 2) shape.cooperative = it->value[0];
    if (it->id == 4) memcpy(shape.cluster, it->value, sizeof shape.cluster);
  }
  return launch(function, current(), shape, parameters);
}

// Only Triton's host module calls these.
int cuCtxGetCurrent(char **context) { *context = depth ? gpus[current()] : NULL; return 0; }
int cuCtxSetCurrent(char (*context)[64]) { depth -= depth > 0; return cuCtxPushCurrent_v2(context); }
int cuCtxGetDevice(int *gpu) { NEEDS_CONTEXT; *gpu = current(); return 0; }
int cuCtxGetLimit(size_t *value, int limit) { *value = 0; return 0; }
int cuCtxSetLimit(int limit, size_t value) { return 0; }
int cuFuncGetAttribute(int *value, int attribute, Function *function) { *value = attribute ? 0 : 1024; return 0; }
int cuFuncSetCacheConfig(Function *function, int config) { return 0; }
int cuGetErrorString(int status, const char **text) { *text = "an error of the stand-in"; return 0; }
int cuModuleLoadData(int **module, const void *image) { return cuModuleLoadDataEx(module, image, 0, NULL, NULL); }
int cuStreamIsCapturing(void *stream, int *status) { *status = 0; return 0; }
int cuPointerGetAttribute(Address *value, int attribute, Address address) { *value = address; return 0; }
int cuPointerGetAttributes(unsigned count, int *attributes, void **values, Address address) {
  for (unsigned i = 0; i < count; i++) {
    if (attributes[i] == 2) *(unsigned *)values[i] = 2; // its memory is the device's
    if (attributes[i] == 3) *(Address *)values[i] = address;
  }
  return 0;
}

// A link is the buffer for its cubin.
int cuLinkCreate_v2(unsigned count, int *options, void **values, void **link) {
  NEEDS_CONTEXT;
  *link = malloc(LARGEST_CUBIN);
  return 0;
}

int cuLinkAddData_v2(void *link, int kind, void *ptx, size_t size, const char *name, unsigned count,
                     int *options, void **values) {
  MAY_FAIL;
  return compile(ptx);
}

int cuLinkComplete(Elf64_Ehdr *link, void **cubin, size_t *size) {
  MAY_FAIL;
  FILE *file = fopen(setting("STAND_IN_CUBIN"), "rb");
  if (!file) return NOT_FOUND;
  *size = fread(link, 1, LARGEST_CUBIN, file);
  fclose(file);
  link->e_flags = (link->e_flags & ~0xff) | sm_of(current());
  link->e_version = major * 10 + minor;
  *cubin = link;
  return 0;
}

int cuLinkDestroy(void *link) { free(link); return 0; }

// A stand-in for AMD's libamdhip64.so. See common.h.
//
//   STAND_IN_HIP_GPUS     such as "gfx1036 gfx90a:sramecc+:xnack-". GPU N is on PCI bus 0xc0 + N
//   STAND_IN_HIP_VERSION  such as 6.2
#include "common.h"

// Of `gcnArchName` in ROCm 6's `hipDeviceProp_t`.
enum { TARGET_OFFSET = 1160 };

static __thread int current;

__attribute__((constructor)) static void start(void) {
  install_gpus(setting("STAND_IN_HIP_GPUS"));
  for (int gpu = 0; gpu < visible; gpu++) {
    int major, minor, stepping;
    if (sscanf(setting("HSA_OVERRIDE_GFX_VERSION"), "%d.%d.%d", &major, &minor, &stepping) == 3)
      snprintf(gpus[gpu], sizeof *gpus, "gfx%d%d%x", major, minor, stepping);
    char *xnack = strstr(gpus[gpu], "xnack");
    if (xnack && !strcmp(setting("HSA_XNACK"), "1")) strcpy(xnack, "xnack+");
  }
  if (getenv("ROCR_VISIBLE_DEVICES")) show_only(getenv("ROCR_VISIBLE_DEVICES"));
  const char *list = setting(*setting("HIP_VISIBLE_DEVICES") ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES");
  if (*list) show_only(list);
}

const char *hipGetErrorName(int status) { return status == NO_BINARY ? "hipErrorNoBinaryForGpu" : "hipErrorUnknown"; }
int hipGetDeviceCount(int *count) { MAY_FAIL; *count = visible; return visible ? 0 : NO_DEVICE; }
int hipGetDevice(int *ordinal) { *ordinal = current; return 0; }
int hipSetDevice(int ordinal) { NEEDS_DEVICE(ordinal); current = ordinal; return 0; }
int hipDeviceGetAttribute(int *value, int attribute, int ordinal) { *value = 0; return 0; }

int hipRuntimeGetVersion(int *version) {
  int major = 0, minor = 0;
  sscanf(setting("STAND_IN_HIP_VERSION"), "%d.%d", &major, &minor);
  *version = major * 10000000 + minor * 100000 + 41134;
  return 0;
}

int hipGetDevicePropertiesR0600(char *properties, int ordinal) {
  NEEDS_DEVICE(ordinal);
  sprintf(properties, "Stand-in GPU %d", numbers[ordinal]);
  strcpy(properties + TARGET_OFFSET, gpus[numbers[ordinal]]);
  return 0;
}

int hipDeviceGetPCIBusId(char *id, int size, int ordinal) {
  NEEDS_DEVICE(ordinal);
  snprintf(id, size, "0000:%02x:00.0", 0xc0 + numbers[ordinal]);
  return 0;
}

static int load_bundle(int **module, const char *bundle) {
  struct { uint64_t count, offset, size, id_length; char id[]; } const *table = (const void *)(bundle + 24);
  const char id[] = "hip-spirv64-amd-amdhsa--amdgcnspirv";
  if (table->id_length != strlen(id) || memcmp(table->id, id, strlen(id))) return NO_BINARY;
  if (memcmp(bundle + table->offset, "\x03\x02\x23\x07", 4)) return INVALID_IMAGE;
  return load(module, "SPIR-V", numbers[current]);
}

int hipModuleLoadData(int **module, const void *image) {
  MAY_FAIL;
  if (!memcmp(image, "__CLANG_OFFLOAD_BUNDLE__", 24)) return load_bundle(module, image);
  if (memcmp(image, ELFMAG, SELFMAG)) return INVALID_IMAGE;
  // The metadata names the target, in a MessagePack string that its length precedes.
  const char triple[] = "amdgcn-amd-amdhsa--";
  const unsigned char *id = memmem(image, ((const Elf64_Ehdr *)image)->e_shoff, triple, strlen(triple));
  if (!id) return INVALID_IMAGE;
  int length = id[-1] >= 0xa0 ? id[-1] - 0xa0 : id[-1];
  char target[64];
  snprintf(target, sizeof target, "%.*s", length - (int)strlen(triple), id + strlen(triple));
  const char *gpu = gpus[numbers[current]];
  size_t processor = strcspn(gpu, ":");
  if (strcspn(target, ":") != processor || memcmp(target, gpu, processor)) return NO_BINARY;
  return load(module, target, numbers[current]);
}

int hipModuleUnload(int *module) { return unload(module); }
int hipModuleGetFunction(Function **function, int *module, const char *name) { return find_function(function, module, name); }
int hipStreamSynchronize(void *stream) { MAY_FAIL; trace("wait", "for stream", numbers[current]); return 0; }
int hipDeviceSynchronize(void) { trace("wait", "for device", numbers[current]); return 0; }
int hipMalloc(Address *address, size_t bytes) { return allocate(address, bytes); }
int hipFree(Address address) { free(host(address)); return 0; }
int hipMemcpyHtoD(Address to, const void *from, size_t bytes) { memcpy(host(to), from, bytes); return 0; }
int hipMemcpyDtoH(void *to, Address from, size_t bytes) { memcpy(to, host(from), bytes); return 0; }

int hipModuleLaunchKernel(Function *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                          unsigned bz, unsigned shared, void *stream, void **parameters, void **extra) {
  MAY_FAIL;
  return launch(function, numbers[current], (Shape){gx, gy, gz, bx, by, bz, shared, stream}, parameters);
}

int hipModuleLaunchCooperativeKernel(Function *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                                     unsigned by, unsigned bz, unsigned shared, void *stream, void **parameters) {
  return launch(function, numbers[current], (Shape){gx, gy, gz, bx, by, bz, shared, stream, 1}, parameters);
}

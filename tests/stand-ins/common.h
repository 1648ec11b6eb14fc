// What the stand-ins for GPU drivers share. They run no GPU code: they check that code suits the
// device, keep a record, and carry out `saxpy` on the host, which checks its arguments' passage.
//
//   STAND_IN_LOG    a file that gains a line for each load, compilation and launch
//   STAND_IN_TRACE  if set, the log also has each launch's shape, each wait and each unloading
//   STAND_IN_KERNELS  if set, other kernels than `saxpy` launch too, and only leave a line in the log.
//                   It lists their parameters' sizes, such as "4 12", for the line to have their bytes
//   STAND_IN_FAULT  FUNCTION:crash, FUNCTION:hang, FUNCTION:ERROR_NUMBER, or saxpy:wrong
#define _GNU_SOURCE
#include <elf.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// CUDA and HIP number these alike.
enum { INVALID_VALUE = 1, NO_DEVICE = 100, INVALID_DEVICE = 101, INVALID_IMAGE = 200,
       INVALID_CONTEXT = 201, NO_BINARY = 209, NOT_FOUND = 500 };
enum { MOST_DEVICES = 16, LONGEST_HANG_SECONDS = 120 };

// A GPU's number is its place in the machine, and its ordinal is its place among those visible.
static char gpus[MOST_DEVICES][64];
static int numbers[MOST_DEVICES], visible;

static const char *setting(const char *name) { return getenv(name) ? getenv(name) : ""; }

static void record(const char *action, const char *what, int gpu) {
  FILE *log = fopen(setting("STAND_IN_LOG"), "a");
  if (!log) return;
  fprintf(log, "%s %s on GPU %d\n", action, what, gpu);
  fclose(log);
}

static void trace(const char *action, const char *what, int gpu) {
  if (*setting("STAND_IN_TRACE")) record(action, what, gpu);
}

static const char *fault_in(const char *function) {
  const char *fault = setting("STAND_IN_FAULT");
  size_t length = strlen(function);
  return !strncmp(fault, function, length) && fault[length] == ':' ? fault + length + 1 : NULL;
}

static int suffer(const char *function) {
  const char *fault = fault_in(function);
  if (!fault) return 0;
  if (!strcmp(fault, "crash")) signal(SIGSEGV, SIG_DFL), raise(SIGSEGV);
  if (!strcmp(fault, "hang")) {
    record("hang in", function, 0);
    // It ends with its parent, so that no test leaves a process behind.
    pid_t parent = getppid();
    for (int i = 0; i < LONGEST_HANG_SECONDS * 20 && getppid() == parent; i++) usleep(50000);
    _exit(1);
  }
  return atoi(fault);
}

#define MAY_FAIL do { int status = suffer(__func__); if (status) return status; } while (0)
#define NEEDS_DEVICE(ordinal) if ((ordinal) < 0 || (ordinal) >= visible) return INVALID_DEVICE

// The list is separated by spaces.
static void install_gpus(const char *list) {
  int used;
  for (visible = 0; visible < MOST_DEVICES && sscanf(list, "%63s%n", gpus[visible], &used) == 1; visible++)
    numbers[visible] = visible, list += used;
}

// Filters and reorders by a list of ordinals, which ends at the first that is invalid.
static void show_only(const char *list) {
  int kept[MOST_DEVICES], count = 0;
  while (count < MOST_DEVICES) {
    char *end;
    long ordinal = strtol(list, &end, 10);
    if (end == list || ordinal < 0 || ordinal >= visible || numbers[ordinal] < 0) break;
    kept[count++] = numbers[ordinal];
    numbers[ordinal] = -1;
    list = end + (*end == ',');
  }
  memcpy(numbers, kept, count * sizeof *kept);
  visible = count;
}

// A device address is no host address, so a pointer that was passed as it is gets noticed.
typedef unsigned long long Address;
static const Address ON_DEVICE = 1ULL << 62;
static void *host(Address address) { return (void *)(address ^ ON_DEVICE); }

static int allocate(Address *address, size_t bytes) {
  if (!bytes) return INVALID_VALUE;
  *address = (Address)malloc(bytes) ^ ON_DEVICE;
  return 0;
}

// A module is the number of the GPU that it was loaded on.
static int load(int **module, const char *what, int gpu) {
  record("load", what, gpu);
  *module = malloc(sizeof **module);
  **module = gpu;
  return 0;
}

static int unload(int *module) {
  trace("unload", "module", *module);
  free(module);
  return 0;
}

typedef struct Function { int gpu; char name[128]; struct Function *next; } Function;

static int find_function(Function **function, int *module, const char *name) {
  static Function *all;
  if (strcmp(name, "saxpy") && !getenv("STAND_IN_KERNELS")) return NOT_FOUND;
  *function = calloc(1, sizeof **function);
  (*function)->gpu = *module;
  snprintf((*function)->name, sizeof (*function)->name, "%s", name);
  (*function)->next = __atomic_exchange_n(&all, *function, __ATOMIC_SEQ_CST);
  return 0;
}

typedef struct { unsigned gx, gy, gz, bx, by, bz, shared; void *stream; unsigned cooperative, cluster[3]; } Shape;

static int describe(const char *name, const char *shape, int gpu, Shape s, void **parameters) {
  char *line;
  size_t length;
  FILE *out = open_memstream(&line, &length);
  fprintf(out, "%s %s%s", name, shape, s.cooperative ? " cooperative" : "");
  if (s.cluster[0]) fprintf(out, " cluster %ux%ux%u", s.cluster[0], s.cluster[1], s.cluster[2]);
  const char *sizes = setting("STAND_IN_KERNELS");
  for (int size, used; sscanf(sizes, "%d%n", &size, &used) == 1; sizes += used, parameters++)
    for (int i = 0; i < size; i++) fprintf(out, i ? "%02x" : " %02x", ((unsigned char *)*parameters)[i]);
  fclose(out);
  record("launch", line, gpu);
  free(line);
  return 0;
}

static int launch(const Function *function, int gpu, Shape s, void **parameters) {
  if (function->gpu != gpu) return INVALID_CONTEXT;
  char shape[128];
  snprintf(shape, sizeof shape, "<<<%ux%ux%u, %ux%ux%u, %u, %#lx>>>", s.gx, s.gy, s.gz, s.bx, s.by,
           s.bz, s.shared, (unsigned long)s.stream);
  if (strcmp(function->name, "saxpy")) return describe(function->name, shape, gpu, s, parameters);
  trace("queue", shape, gpu);
  record("launch", "saxpy", gpu);
  unsigned n = *(int *)parameters[0], threads = s.gx * s.bx;
  float a = *(float *)parameters[1] + (fault_in("saxpy") != NULL);
  float *x = host(*(Address *)parameters[2]), *y = host(*(Address *)parameters[3]);
  for (unsigned i = 0; i < n && i < threads; i++) y[i] += a * x[i];
  return 0;
}

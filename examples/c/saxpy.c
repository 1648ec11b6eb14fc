// Runs saxpy from `example/blas`, in a project that has installed it.
//
//   cc saxpy.c $(pkg-config --cflags --libs kpm) -o saxpy && ./saxpy [DEVICE]

#include <kpm.h>
#include <stdio.h>

int main(int argc, char **argv) {
  int32_t n = 4;
  float a = 2, x[] = {1, 2, 3, 4}, y[] = {0.5, 0.5, 0.5, 0.5};
  const kpm_launch launch = {.size = sizeof launch, .grid = {1}};
  const kpm_argument arguments[] = {
      {KPM_VALUE, KPM_I32, &n, 1},
      {KPM_VALUE, KPM_F32, &a, 1},
      {KPM_INPUT, KPM_F32, x, 4},
      {KPM_OUTPUT, KPM_F32, y, 4},
  };

  kpm_project *project = NULL;
  kpm_package *blas = NULL;
  kpm_kernel *saxpy = NULL;
  kpm_status status = kpm_project_open(NULL, &project);
  if (!status) status = kpm_project_package(project, "example/blas", &blas);
  if (!status) status = kpm_package_kernel(blas, "saxpy", argc > 1 ? argv[1] : NULL, &saxpy);
  if (!status) status = kpm_kernel_launch(saxpy, &launch, arguments, 4);

  if (status) {
    fprintf(stderr, "error: %s\n", kpm_last_error());
  } else {
    printf("y = %g %g %g %g\n", y[0], y[1], y[2], y[3]);
  }
  kpm_kernel_free(saxpy);
  kpm_package_free(blas);
  kpm_project_free(project);
  return status;
}

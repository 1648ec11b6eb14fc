// Runs saxpy from `example/blas`, in a project that has installed it.
//
//   cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build && build/saxpy [DEVICE]

#include <iostream>
#include <kpm.hpp>
#include <vector>

int main(int argc, char **argv) try {
  auto blas = kpm::Project::discover().package("example/blas");
  auto saxpy = blas.kernel("saxpy", argc > 1 ? argv[1] : "");

  const std::vector<float> x{1, 2, 3, 4};
  std::vector<float> y(x.size(), 0.5f);
  saxpy.launch(kpm::grid(1), 4, 2.0f, x, y);

  std::cout << "on " << saxpy.module()->api << ", y =";
  for (float value : y) std::cout << ' ' << value;
  std::cout << '\n';
} catch (const kpm::Error &error) {
  std::cerr << "error: " << error.what() << '\n';
  return error.status();
}

// kpm.h for C++17: handles free themselves, and a failure throws kpm::Error.
// Copying a handle is cheap, and shares it.

#ifndef KPM_HPP
#define KPM_HPP

#include <array>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "kpm.h"

namespace kpm {

class Error : public std::runtime_error {
 public:
  Error(kpm_status status, const char *message) : runtime_error(message), status_(status) {}
  kpm_status status() const noexcept { return status_; }

 private:
  kpm_status status_;
};

// An argument that is on the CUDA or HIP device already.
struct DevicePointer {
  const void *address;
};

// The same with a count, so that its type and length are checked.
template <class T>
struct DeviceArray {
  T *address;
  size_t count;
};
template <class T>
DeviceArray(T *, size_t) -> DeviceArray<T>;

// Passes any object by value, as its bytes. A struct that is no container needs no such wrapping.
template <class T>
kpm_argument bytes(const T &value) {
  static_assert(std::is_trivially_copyable_v<T>, "a kernel gets only the bytes of an argument");
  return {KPM_BYTES, 0, std::addressof(value), sizeof value};
}

struct Device {
  // `id` is what to pass as a `device`, such as `cuda:1`.
  std::string id, api, name, profile;
};

// Nothing in here is stable, but for each handle's constructor and `get`.
namespace detail {

inline void check(kpm_status status) {
  if (status != KPM_OK) throw Error(status, kpm_last_error());
}

template <class T, void (*Free)(T *)>
class Handle {
 public:
  // Takes over a handle of the C API.
  explicit Handle(T *handle) : handle_(handle, Free) {}
  T *get() const noexcept { return handle_.get(); }

 private:
  std::shared_ptr<T> handle_;
};

template <class T, class Function, class... Arguments>
T *create(Function function, Arguments... arguments) {
  T *handle = nullptr;
  check(function(arguments..., &handle));
  return handle;
}

inline const char *or_null(const std::string &text) {
  return text.empty() ? nullptr : text.c_str();
}

template <class T>
constexpr uint32_t element() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "kernels take numbers of up to 64 bits");
  constexpr uint32_t width = sizeof(T) == 1 ? 0 : sizeof(T) == 2 ? 1 : sizeof(T) == 4 ? 2 : 3;
  if (std::is_same_v<std::remove_cv_t<T>, bool>) return KPM_BOOL;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? KPM_F32 : KPM_F64;
  return (std::is_signed_v<T> ? KPM_I8 : KPM_U8) + width;
}

template <class T, class = void>
constexpr bool is_container = false;
template <class T>
constexpr bool is_container<T, std::void_t<decltype(std::data(std::declval<T &>()))>> = true;

template <class T>
constexpr bool is_device_array = false;
template <class T>
constexpr bool is_device_array<DeviceArray<T>> = true;

template <class T>
kpm_argument argument(T &given) {
  using Plain = std::remove_cv_t<T>;
  if constexpr (std::is_same_v<Plain, kpm_argument>) {
    return given;
  } else if constexpr (std::is_same_v<Plain, DevicePointer>) {
    return {KPM_DEVICE, 0, given.address, 0};
  } else if constexpr (std::is_null_pointer_v<Plain>) {
    return {KPM_DEVICE, 0, nullptr, 0};
  } else if constexpr (is_device_array<Plain>) {
    using Element = std::remove_pointer_t<decltype(given.address)>;
    return {KPM_DEVICE_ARRAY, element<Element>(), given.address, given.count};
  } else if constexpr (std::is_arithmetic_v<Plain>) {
    return {KPM_VALUE, element<Plain>(), &given, 1};
  } else if constexpr (!is_container<T>) {
    static_assert(std::is_class_v<Plain>, "wrap a pointer in a DeviceArray, or cast an enum");
    return bytes(given);
  } else {
    using Element = std::remove_pointer_t<decltype(std::data(given))>;
    constexpr uint32_t passing = std::is_const_v<Element> ? KPM_INPUT : KPM_OUTPUT;
    return {passing, element<Element>(), std::data(given), std::size(given)};
  }
}

}  // namespace detail

// A launch of this many blocks. The other fields are zero, for what the kernel declares.
inline kpm_launch grid(uint32_t x, uint32_t y = 1, uint32_t z = 1) {
  kpm_launch launch{};
  launch.size = sizeof launch;
  launch.grid[0] = y && z ? x : 0;
  launch.grid[1] = y;
  launch.grid[2] = z;
  return launch;
}

// This machine's devices, the preferred first.
inline std::vector<Device> devices() {
  detail::Handle<kpm_devices, kpm_devices_free> list(detail::create<kpm_devices>(kpm_devices_list));
  std::vector<Device> all;
  while (auto *device = kpm_devices_describe(list.get(), all.size()))
    all.push_back({device->id, device->api, device->name, device->profile});
  return all;
}

class Module;

class Kernel : public detail::Handle<kpm_kernel, kpm_kernel_free> {
 public:
  using Handle::Handle;
  const kpm_kernel_facts *operator->() const noexcept { return kpm_kernel_describe(get()); }
  Module module() const;

  // Each argument is a number, a bool, a contiguous container, a struct, a DeviceArray, a
  // DevicePointer, nullptr or a kpm_argument.
  template <class... Arguments>
  void launch(const kpm_launch &shape, Arguments &&...arguments) const {
    const std::array<kpm_argument, sizeof...(Arguments)> list{detail::argument(arguments)...};
    detail::check(kpm_kernel_launch(get(), &shape, list.data(), list.size()));
  }
};

class Module : public detail::Handle<kpm_module, kpm_module_free> {
 public:
  using Handle::Handle;
  const kpm_module_facts *operator->() const noexcept { return kpm_module_describe(get()); }

  Kernel kernel(const std::string &name) const {
    return Kernel(detail::create<kpm_kernel>(kpm_module_kernel, get(), name.c_str()));
  }
};

inline Module Kernel::module() const {
  return Module(detail::create<kpm_module>(kpm_kernel_module, get()));
}

// An empty `device` is the first GPU that fits, or with no GPU here the CPU.
class Package : public detail::Handle<kpm_package, kpm_package_free> {
 public:
  using Handle::Handle;

  Module module(const std::string &name, const std::string &device = {}) const {
    return Module(detail::create<kpm_module>(kpm_package_module, get(), name.c_str(),
                                             detail::or_null(device)));
  }

  std::vector<std::string> modules(const std::string &device = {}) const {
    auto name = detail::create<const char *const>(kpm_package_modules, get(), detail::or_null(device));
    std::vector<std::string> names;
    while (*name) names.emplace_back(*name++);
    return names;
  }

  Kernel kernel(const std::string &name, const std::string &device = {}) const {
    return Kernel(detail::create<kpm_kernel>(kpm_package_kernel, get(), name.c_str(),
                                             detail::or_null(device)));
  }
};

class Project : public detail::Handle<kpm_project, kpm_project_free> {
 public:
  using Handle::Handle;

  static Project discover() {
    return Project(detail::create<kpm_project>(kpm_project_open, nullptr));
  }

  static Project open(const std::string &path) {
    return Project(detail::create<kpm_project>(kpm_project_open, path.c_str()));
  }

  // The bytes are not copied, and must outlive every handle that comes from the project.
  static Project open_memory(const void *bundle, size_t size) {
    return Project(detail::create<kpm_project>(kpm_project_open_memory, bundle, size));
  }

  Package package(const std::string &name) const {
    return Package(detail::create<kpm_package>(kpm_project_package, get(), name.c_str()));
  }
};

}  // namespace kpm

#endif

// Lets C++ compare a vendor's declarations with the Rust ones. See tests/e2e/vendors.rs.

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

using c_void = void;
using c_char = char;
using c_int = int;
using c_uint = unsigned;
using u8 = uint8_t;
using u32 = uint32_t;
using u64 = uint64_t;
using usize = size_t;
using isize = intptr_t;
using Status = int;
using Handle = void *;
using Stream = void *;
using Void = void *;
using Out = void *;
using Uuid = uint8_t[16];
// Its fields are compared apart.
using Config = void;
// Rust gives a driver more room for it than it needs.
using Properties = void;

// Whether the two are passed alike, as is all that they point to.
template <class Theirs, class Ours>
constexpr bool alike() {
  if constexpr (std::is_void_v<Ours>) {
    return true;
  } else if constexpr (std::is_pointer_v<Ours>) {
    if constexpr (std::is_pointer_v<Theirs>) {
      return alike<std::remove_pointer_t<Theirs>, std::remove_pointer_t<Ours>>();
    }
    return false;
  } else {
    return sizeof(Theirs) == sizeof(Ours) && !std::is_floating_point_v<Theirs>;
  }
}

template <class Result, class... Theirs, class OurResult, class... Ours>
constexpr bool called_alike(Result (*)(Theirs...), OurResult (*)(Ours...)) {
  return alike<Result, OurResult>() && (alike<Theirs, Ours>() && ...);
}

#define TEXT(name) #name
// The symbol that a C program gets when it calls a function by this name.
#define SYMBOL(name) std::string_view(TEXT(name))

# Defines kpm::kpm, the shared library, and kpm::static.

if(TARGET kpm::kpm)
  return()
endif()

get_filename_component(_kpm_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(kpm::kpm SHARED IMPORTED)
set_target_properties(kpm::kpm PROPERTIES
  IMPORTED_LOCATION "${_kpm_prefix}/lib/libkpm.so.0"
  IMPORTED_SONAME libkpm.so.0
  INTERFACE_INCLUDE_DIRECTORIES "${_kpm_prefix}/include")

add_library(kpm::static STATIC IMPORTED)
set_target_properties(kpm::static PROPERTIES
  IMPORTED_LOCATION "${_kpm_prefix}/lib/libkpm.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_kpm_prefix}/include"
  INTERFACE_LINK_LIBRARIES "pthread;dl;m;rt;util"
  INTERFACE_LINK_OPTIONS "LINKER:--gc-sections")

unset(_kpm_prefix)

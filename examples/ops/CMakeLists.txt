# A closed library of GPU operations, built as any vendor builds one. Nothing here is for kpm.
cmake_minimum_required(VERSION 3.25)
set(CMAKE_CUDA_ARCHITECTURES 80 90-real 120-real CACHE STRING "A100 with PTX, H100, RTX 50")
project(acme_ops VERSION 1.0.0 LANGUAGES CXX CUDA)

add_library(ops SHARED src/ops.cu)
set_target_properties(ops PROPERTIES OUTPUT_NAME acme_ops CUDA_RUNTIME_LIBRARY Shared)
target_include_directories(ops PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)

if(SKBUILD)
    install(TARGETS ops DESTINATION acme_ops)
else()
    set_target_properties(ops PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 1)
    install(TARGETS ops EXPORT acme_ops)
    install(DIRECTORY include/ TYPE INCLUDE)
    install(EXPORT acme_ops FILE acme_ops-config.cmake NAMESPACE acme:: DESTINATION lib/cmake/acme_ops)
endif()

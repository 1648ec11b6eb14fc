cmake_minimum_required(VERSION 3.16)
project(saxpy CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(kpm 0.1 REQUIRED)

add_executable(saxpy saxpy.cpp)
target_link_libraries(saxpy PRIVATE kpm::kpm)

add_executable(saxpy-static saxpy.cpp)
target_link_libraries(saxpy-static PRIVATE kpm::static)

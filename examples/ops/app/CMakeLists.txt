# A customer's program: cmake -B build -DCMAKE_PREFIX_PATH="$(kpm path acme/ops)"
cmake_minimum_required(VERSION 3.25)
project(app LANGUAGES C)
find_package(acme_ops REQUIRED)
add_executable(app main.c)
target_link_libraries(app acme::ops)

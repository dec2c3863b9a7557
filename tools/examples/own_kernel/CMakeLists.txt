cmake_minimum_required(VERSION 3.25)
project(own_kernel LANGUAGES CXX CUDA)

find_package(draftgraph REQUIRED)

add_executable(own_kernel own_kernel.cu)
target_compile_options(own_kernel PRIVATE -std=c++20)  # CMake 3.25 drops CUDA_STANDARD 20
target_link_libraries(own_kernel PRIVATE draftgraph::capture draftgraph::mock_cuda)

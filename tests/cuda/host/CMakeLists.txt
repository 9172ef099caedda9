# The CUDA kernels on the host, under the address and undefined-behavior sanitizers. This needs
# neither CUDA nor Caffe to build. KERNELS may name a changed copy of src/.
cmake_minimum_required(VERSION 3.22)
project(cuda_host CXX)

set(KERNELS ${PROJECT_SOURCE_DIR}/../../../src CACHE PATH "The directory that holds cuda/")
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# A CUDA build of libcaffe has functions of the same names.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
find_package(Boost CONFIG REQUIRED COMPONENTS context)
find_library(cblas NAMES cblas blas REQUIRED)

set(sanitize -fsanitize=address,signed-integer-overflow,integer-divide-by-zero,bounds
  -fno-sanitize-recover=all)
add_compile_options(-O1 -g1 -Wall -Wextra -Werror -Wno-unknown-pragmas)
add_link_options(${sanitize})
include_directories(. ${KERNELS})

add_library(host_kernels OBJECT cuda_runtime.cpp kernels.cpp)
set_source_files_properties(kernels.cpp PROPERTIES COMPILE_OPTIONS "${sanitize}")
target_link_libraries(host_kernels PUBLIC Boost::context ${cblas})

add_library(cuda_host MODULE instruction_set.cpp)
target_link_libraries(cuda_host host_kernels)

add_executable(huge_arrays huge_arrays.cpp)
target_link_libraries(huge_arrays host_kernels)

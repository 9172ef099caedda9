# Decides whether to build for GPUs, and sets `with_cuda`. If so, finds the libraries and adds our
# kernels. CMake's own CMAKE_CUDA_COMPILER and CMAKE_CUDA_ARCHITECTURES (or CUDACXX and CUDAARCHS in
# the environment) pick the toolkit and the GPUs.

set(SEGAWARE_CUDA AUTO CACHE STRING "Build for GPUs: ON, OFF, or AUTO (given a toolkit and a GPU)")
set_property(CACHE SEGAWARE_CUDA PROPERTY STRINGS AUTO ON OFF)
string(TOUPPER "${SEGAWARE_CUDA}" cuda_choice)
set(with_cuda OFF)

# Returns from this file for a CPU-only build, or fails if SEGAWARE_CUDA is ON.
macro(without_cuda cause)
  if(NOT cuda_choice STREQUAL "AUTO")
    message(FATAL_ERROR "SEGAWARE_CUDA is ${SEGAWARE_CUDA}, but ${cause}")
  endif()
  message(WARNING "Building for the CPU alone. There is a GPU, but ${cause}")
  return()
endmacro()

if(cuda_choice STREQUAL "AUTO")
  execute_process(COMMAND nvidia-smi -L OUTPUT_VARIABLE gpus ERROR_QUIET)
  if(NOT gpus MATCHES "GPU [0-9]+:")
    message(STATUS "Building for the CPU alone, as nvidia-smi lists no GPU")
    return()
  endif()
elseif(NOT SEGAWARE_CUDA)
  return()
endif()

# NVIDIA's wheels put CUDA 13 in one directory, and each library of CUDA 12 in its own.
set(wheels ${Python_SITEARCH}/nvidia)
if(NOT CMAKE_CUDA_COMPILER AND NOT "$ENV{CUDACXX}" STREQUAL "")
  set(CMAKE_CUDA_COMPILER $ENV{CUDACXX} CACHE FILEPATH "CUDA compiler" FORCE)
endif()
find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_PATH ENV CUDA_HOME
  PATHS /usr/local/cuda ${wheels}/cu13 PATH_SUFFIXES bin)
if(NOT CMAKE_CUDA_COMPILER)
  without_cuda("no nvcc was found. Install CUDA 12 or 13, or set CUDACXX to its nvcc.")
endif()
# A wheel's nvcc looks in lib64 for what the wheel has in lib, and would fail CMake's trial link.
get_filename_component(nvcc_directory ${CMAKE_CUDA_COMPILER} DIRECTORY)
set(ENV{LIBRARY_PATH} "${nvcc_directory}/../lib:$ENV{LIBRARY_PATH}")

# enable_language is a fatal error if nvcc fails, as when it rejects this system's g++.
if(cuda_choice STREQUAL "AUTO")
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} -E -x cu /dev/null
    RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE error_output)
  if(failed)
    string(REGEX REPLACE "[\\\"]" "" error_output "${error_output}")  # Macros parse these.
    without_cuda("${CMAKE_CUDA_COMPILER} does not work here:\n${error_output}")
  endif()
endif()

if(NOT CMAKE_CUDA_ARCHITECTURES AND "$ENV{CUDAARCHS}" STREQUAL "")
  set(default_architectures ON)
  set(CMAKE_CUDA_ARCHITECTURES 75)  # For CMake's trial compilation; the full list comes below.
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
  without_cuda("${CMAKE_CUDA_COMPILER} is CUDA ${CMAKE_CUDA_COMPILER_VERSION}, not 12 or later.")
endif()
if(default_architectures)
  # A number without -real also embeds PTX, which the driver compiles for later GPUs.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 86-real 89-real 90)
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real 120-real)
  endif()
endif()
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_RUNTIME_LIBRARY None)  # One shared runtime serves the library, binding and programs.

# Not by FindCUDAToolkit, which needs the unversioned library names that wheels lack.
string(REGEX MATCH "^[0-9]+" cuda_major ${CMAKE_CUDA_COMPILER_VERSION})
list(TRANSFORM CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES APPEND /.. OUTPUT_VARIABLE toolkit)
add_library(cuda_libraries INTERFACE)
macro(use_cuda_library name version header)
  set(search_paths ${toolkit} ${wheels}/cu${cuda_major} ${wheels}/${name}
    PATH_SUFFIXES lib64 lib include)
  find_library(${name}_LIBRARY lib${name}.so.${version} HINTS ${search_paths})
  find_path(${name}_INCLUDE_DIR ${header} HINTS ${search_paths})
  if(NOT ${name}_LIBRARY OR NOT ${name}_INCLUDE_DIR)
    without_cuda("lib${name}.so.${version} or ${header} was not found. Install the whole toolkit, \
or run: pip install 'cuda-toolkit[cublas,curand]==${cuda_major}.*'")
  endif()
  target_link_libraries(cuda_libraries INTERFACE ${${name}_LIBRARY})
  target_include_directories(cuda_libraries SYSTEM INTERFACE ${${name}_INCLUDE_DIR})
  get_filename_component(directory ${${name}_LIBRARY} DIRECTORY)
  list(APPEND cuda_directories ${directory})
endmacro()
use_cuda_library(cudart ${cuda_major} cuda_runtime.h)
use_cuda_library(cublas ${cuda_major} cublas_v2.h)
use_cuda_library(curand 10 curand.h)

set(with_cuda ON)
message(STATUS "Building for GPUs: CUDA ${CMAKE_CUDA_COMPILER_VERSION}, ${CMAKE_CUDA_ARCHITECTURES}")
list(APPEND CMAKE_INSTALL_RPATH ${cuda_directories})

add_library(segaware_cuda OBJECT
  src/cuda/devices.cu src/cuda/memory_pool.cpp src/cuda/runtime.cpp src/cuda/table.cu)
target_compile_options(segaware_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${our_warnings}>")
target_link_libraries(segaware_cuda PRIVATE cuda_libraries)

# Adds upstream's .cu files to libcaffe, in a few units: shared headers dominate compile time.
function(add_gpu_code library)
  file(GLOB_RECURSE sources ${upstream}/src/caffe/*.cu)
  list(FILTER sources EXCLUDE REGEX "/src/caffe/test/|/cudnn[a-z_]*\\.cu$")
  list(TRANSFORM sources REPLACE "(.+)" "#include \"\\1\"\n")
  list(LENGTH sources count)
  math(EXPR last "${count} - 1")
  add_library(caffe_upstream_cuda OBJECT)
  foreach(first RANGE 0 ${last} 32)
    list(SUBLIST sources ${first} 32 lines)
    string(CONCAT text ${lines})
    file(CONFIGURE OUTPUT upstream_${first}.cu CONTENT "${text}")
    target_sources(caffe_upstream_cuda PRIVATE ${PROJECT_BINARY_DIR}/upstream_${first}.cu)
  endforeach()
  target_compile_options(caffe_upstream_cuda PRIVATE -w)
  target_link_libraries(caffe_upstream_cuda PRIVATE caffe_headers)
  target_link_libraries(${library} PRIVATE caffe_upstream_cuda segaware_cuda)
endfunction()

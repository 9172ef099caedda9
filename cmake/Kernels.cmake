# The CPU kernels. table.cpp is compiled once for each instruction set. Highway switches the set on
# with a pragma, not a flag, so that no inline function shared between the copies needs it.

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(highway_targets AVX3 AVX2 SSSE3)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(highway_targets NEON)
else()
  message(FATAL_ERROR "segaware builds for x86-64 and aarch64, not ${CMAKE_SYSTEM_PROCESSOR}")
endif()

add_library(segaware_kernels STATIC src/cpu/dispatch.cpp src/cpu/threads.cpp)
target_compile_options(segaware_kernels PRIVATE ${our_warnings})
target_link_libraries(segaware_kernels PRIVATE system::hwy Threads::Threads)

function(add_kernels name target)
  add_library(kernels_${name}_${target} OBJECT src/cpu/${name}.cpp)
  target_compile_definitions(kernels_${name}_${target} PRIVATE
    HWY_COMPILE_ONLY_STATIC HWY_BASELINE_TARGETS=HWY_${target} SEGAWARE_TABLE=Table${target})
  target_compile_options(kernels_${name}_${target} PRIVATE
    ${our_warnings} -O2 -ftree-vectorize -fopenmp-simd -fno-math-errno -fno-trapping-math)
  target_link_libraries(kernels_${name}_${target} PRIVATE system::hwy)
  target_sources(segaware_kernels PRIVATE $<TARGET_OBJECTS:kernels_${name}_${target}>)
endfunction()

foreach(target ${highway_targets})
  add_kernels(table ${target})
endforeach()
if(AVX3 IN_LIST highway_targets)
  add_kernels(bfloat16 AVX3)
endif()

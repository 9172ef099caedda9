# libcaffe (upstream, our layers and the kernels) and upstream's programs.

# As system headers, upstream's stay out of the warnings that we ask for in our own code.
add_library(caffe_headers INTERFACE)
target_include_directories(caffe_headers SYSTEM INTERFACE ${upstream}/include ${generated})
target_include_directories(caffe_headers INTERFACE caffe_layers/include)
target_link_libraries(caffe_headers INTERFACE caffe_dependencies)
add_dependencies(caffe_headers caffe_proto)

file(GLOB_RECURSE upstream_sources ${upstream}/src/caffe/*.cpp)
list(FILTER upstream_sources EXCLUDE REGEX "/src/caffe/test/|/cudnn[a-z_]*\\.cpp$")
add_library(caffe_upstream OBJECT ${upstream_sources} ${proto_source})
set_target_properties(caffe_upstream PROPERTIES
  UNITY_BUILD ${SEGAWARE_UNITY} UNITY_BUILD_BATCH_SIZE 32)
set_source_files_properties(${proto_source} PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O1)
# It defines a sigmoid of its own.
set_source_files_properties(${upstream}/src/caffe/layers/lstm_unit_layer.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_options(caffe_upstream PRIVATE -w)
target_link_libraries(caffe_upstream PRIVATE caffe_headers)

file(GLOB layer_sources CONFIGURE_DEPENDS caffe_layers/src/*.cpp)
add_library(caffe_layers OBJECT ${layer_sources})
set_target_properties(caffe_layers PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 10)
target_compile_options(caffe_layers PRIVATE ${our_warnings})
target_link_libraries(caffe_layers PRIVATE caffe_headers JPEG::JPEG PNG::PNG ZLIB::ZLIB)

add_library(caffe SHARED)
target_link_libraries(caffe PUBLIC caffe_headers PRIVATE caffe_upstream caffe_layers segaware_kernels)
# Calls within the library go to its own functions, whatever else the process has loaded.
target_link_options(caffe PRIVATE LINKER:-Bsymbolic-functions LINKER:--no-undefined)
if(with_cuda)
  target_link_libraries(caffe_dependencies INTERFACE cuda_libraries)
  add_gpu_code(caffe)
else()
  target_compile_definitions(caffe_headers INTERFACE CPU_ONLY)
endif()
install(TARGETS caffe COMPONENT native)

file(GLOB programs ${upstream}/tools/*.cpp)
foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name}_program ${source})
  set_target_properties(${name}_program PROPERTIES OUTPUT_NAME ${name})
  target_compile_options(${name}_program PRIVATE -w -O1)
  target_link_libraries(${name}_program PRIVATE caffe)
  install(TARGETS ${name}_program COMPONENT native)
endforeach()

install(DIRECTORY ${upstream}/include/caffe caffe_layers/include/caffe ${generated}/caffe
  TYPE INCLUDE COMPONENT native FILES_MATCHING REGEX "\\.(h|hpp|cuh)$")
install(DIRECTORY src/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/segaware COMPONENT native
  FILES_MATCHING PATTERN "*.hpp" PATTERN simd EXCLUDE PATTERN python EXCLUDE)
install(FILES ${upstream}/LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME LICENSE.caffe
  COMPONENT native)

# For find_package(segaware). Caffe's headers call into these libraries, so its users link them too.
set(header_libraries system::glog system::gflags system::lmdb protobuf::libprotobuf Boost::filesystem)
list(TRANSFORM header_libraries REPLACE ".+" "$<TARGET_FILE:\\0>")
file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(READ cmake/segaware-config.cmake.in config)
string(CONFIGURE "${config}" config @ONLY)
file(GENERATE OUTPUT segaware-config.cmake CONTENT "${config}")
install(FILES ${PROJECT_BINARY_DIR}/segaware-config.cmake
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/segaware COMPONENT native)

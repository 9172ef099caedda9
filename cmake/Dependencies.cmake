# The system's libraries. tools/debian-packages.txt names the packages that hold them.

if(SEGAWARE_PYTHON)
  find_package(Python 3.14 REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python 3.14 REQUIRED COMPONENTS Interpreter)
endif()
find_package(Threads REQUIRED)
find_package(Boost CONFIG REQUIRED COMPONENTS filesystem thread)
find_package(Protobuf REQUIRED)
find_package(HDF5 REQUIRED COMPONENTS C HL)
find_package(JPEG REQUIRED)  # libjpeg-turbo, for jpeg_skip_scanlines and BGR output.
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)

# For libraries whose own CMake package is missing, or needs more than we link.
function(import_library name header)
  find_library(${name}_LIBRARY ${name} REQUIRED)
  find_path(${name}_INCLUDE_DIR ${header} PATH_SUFFIXES opencv4 REQUIRED)
  add_library(system::${name} UNKNOWN IMPORTED)
  set_target_properties(system::${name} PROPERTIES
    IMPORTED_LOCATION ${${name}_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endfunction()

import_library(glog glog/logging.h)
import_library(gflags gflags/gflags.h)
import_library(hwy hwy/highway.h)
import_library(lmdb lmdb.h)

add_library(caffe_dependencies INTERFACE)
target_link_libraries(caffe_dependencies INTERFACE
  system::glog system::gflags system::lmdb protobuf::libprotobuf Boost::filesystem Boost::thread
  hdf5::hdf5 hdf5::hdf5_hl Threads::Threads)
target_compile_definitions(caffe_dependencies INTERFACE
  CAFFE_VERSION=1.0.0 USE_HDF5 USE_LMDB BOOST_BIND_GLOBAL_PLACEHOLDERS)

if(SEGAWARE_LEVELDB)
  import_library(leveldb leveldb/db.h)
  target_link_libraries(caffe_dependencies INTERFACE system::leveldb)
  target_compile_definitions(caffe_dependencies INTERFACE USE_LEVELDB)
endif()
if(SEGAWARE_OPENCV)
  foreach(module core imgproc imgcodecs)
    import_library(opencv_${module} opencv2/${module}.hpp)
    target_link_libraries(caffe_dependencies INTERFACE system::opencv_${module})
  endforeach()
  target_compile_definitions(caffe_dependencies INTERFACE USE_OPENCV)
endif()

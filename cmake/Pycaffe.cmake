# The `caffe` package. Target `pycaffe` assembles it in python/ of the build directory.

execute_process(COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir
  OUTPUT_VARIABLE pybind11_hint OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(pybind11 3.1 CONFIG REQUIRED HINTS ${pybind11_hint})
set(package ${PROJECT_BINARY_DIR}/python/caffe)

# The installed `caffe` program runs inside Python, so that nets may have Python layers.
add_library(caffe_main OBJECT ${upstream}/tools/caffe.cpp)
target_compile_definitions(caffe_main PRIVATE main=caffe_main)
target_compile_options(caffe_main PRIVATE -w -O1)
target_link_libraries(caffe_main PRIVATE caffe_headers)

file(GLOB binding_sources CONFIGURE_DEPENDS src/python/*.cpp)
pybind11_add_module(_caffe NO_EXTRAS ${binding_sources})
set_target_properties(_caffe PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} UNITY_BUILD ON)
target_compile_options(_caffe PRIVATE ${our_warnings} -O1)
target_link_libraries(_caffe PRIVATE caffe caffe_main)

set(package_files)
function(add_to_package source name)
  add_custom_command(OUTPUT ${package}/${name} DEPENDS ${source}
    COMMAND ${CMAKE_COMMAND} -E copy ${source} ${package}/${name} VERBATIM)
  get_filename_component(directory caffe/${name} DIRECTORY)
  install(FILES ${package}/${name} DESTINATION ${directory} COMPONENT python EXCLUDE_FROM_ALL)
  set(package_files ${package_files} ${package}/${name} PARENT_SCOPE)
endfunction()

file(GLOB modules ${upstream}/python/caffe/*.py src/python/*.py)
# pyproject.toml installs draw_net.py and parse_log.py as programs.
list(APPEND modules ${upstream}/python/draw_net.py ${upstream}/tools/extra/parse_log.py
  ${upstream}/tools/extra/extract_seconds.py)
foreach(module ${modules})
  get_filename_component(name ${module} NAME)
  add_to_package(${module} ${name})
endforeach()
file(CONFIGURE OUTPUT ${generated}/caffe/proto/__init__.py CONTENT "")
add_to_package(${generated}/caffe/proto/__init__.py proto/__init__.py)
add_to_package(${proto_python} proto/caffe_pb2.py)
add_to_package(${upstream}/python/caffe/imagenet/ilsvrc_2012_mean.npy imagenet/ilsvrc_2012_mean.npy)
add_to_package(${upstream}/LICENSE LICENSE)

add_custom_target(pycaffe ALL DEPENDS ${package_files})
add_dependencies(pycaffe _caffe)
install(TARGETS _caffe caffe LIBRARY DESTINATION caffe COMPONENT python EXCLUDE_FROM_ALL)

# Assembles pinned upstream, the patches and our proto additions in ${upstream}.

set(upstream ${PROJECT_BINARY_DIR}/upstream)
set(generated ${PROJECT_BINARY_DIR}/include)

file(GLOB fork_inputs CONFIGURE_DEPENDS caffe_layers/patches/*.patch caffe_layers/proto/*.in)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${fork_inputs})
execute_process(
  COMMAND ${Python_EXECUTABLE} -B ${PROJECT_SOURCE_DIR}/cmake/assemble_caffe.py ${upstream} "${CAFFE_SOURCE}"
  RESULT_VARIABLE failed ERROR_VARIABLE cause)
if(failed)
  message(FATAL_ERROR "${cause}")
endif()

file(MAKE_DIRECTORY ${generated})
# The kernels' headers are "segaware/..." here, as they are once installed.
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src ${generated}/segaware SYMBOLIC)

set(proto_source ${generated}/caffe/proto/caffe.pb.cc)
set(proto_header ${generated}/caffe/proto/caffe.pb.h)
set(proto_python ${generated}/caffe/proto/caffe_pb2.py)
add_custom_command(
  OUTPUT ${proto_source} ${proto_header} ${proto_python}
  COMMAND protobuf::protoc -I${upstream}/src --cpp_out=${generated} --python_out=${generated}
          ${upstream}/src/caffe/proto/caffe.proto
  DEPENDS ${upstream}/src/caffe/proto/caffe.proto
  VERBATIM)
add_custom_target(caffe_proto DEPENDS ${proto_source} ${proto_header} ${proto_python})

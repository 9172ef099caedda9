# Upstream's own unit tests, with the googletest that it bundles. They run in ${upstream}.

file(GLOB upstream_tests ${upstream}/src/caffe/test/*.cpp)
add_executable(upstream_tests EXCLUDE_FROM_ALL ${upstream_tests} ${upstream}/src/gtest/gtest-all.cpp)
target_include_directories(upstream_tests PRIVATE ${upstream}/src)
target_compile_definitions(upstream_tests PRIVATE GTEST_USE_OWN_TR1_TUPLE)
# Compiling them takes longer than running them.
target_compile_options(upstream_tests PRIVATE -w -O0)
set_target_properties(upstream_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)
set_source_files_properties(${upstream}/src/gtest/gtest-all.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(upstream_tests PRIVATE caffe)

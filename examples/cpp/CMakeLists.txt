cmake_minimum_required(VERSION 3.22)
project(run_net LANGUAGES CXX)

find_package(segaware REQUIRED)
add_executable(run_net run_net.cpp)
target_link_libraries(run_net PRIVATE segaware::caffe)

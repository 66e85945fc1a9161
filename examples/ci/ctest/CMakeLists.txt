# Nothing here knows of doorbell: it is named when the build is configured.
cmake_minimum_required(VERSION 3.21)
project(scale CXX)
find_package(hip REQUIRED)

set_source_files_properties(../scale.hip PROPERTIES LANGUAGE CXX)
add_executable(scale_test scale_test.cpp ../scale.hip)
target_link_libraries(scale_test hip::device)

enable_testing()
add_test(NAME scale COMMAND scale_test)

cmake_minimum_required(VERSION 3.16)
project(launch_layer CXX)

find_package(Threads REQUIRED)
find_path(HSA_INCLUDE hsa/hsa.h HINTS /opt/rocm/include REQUIRED)
find_library(HSA_LIBRARY hsa-runtime64 HINTS /opt/rocm/lib REQUIRED)

add_executable(launch_layer main.cpp)
target_compile_features(launch_layer PRIVATE cxx_std_17)
target_include_directories(launch_layer PRIVATE ${HSA_INCLUDE})
target_link_libraries(launch_layer ${HSA_LIBRARY} Threads::Threads)

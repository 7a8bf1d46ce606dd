cmake_minimum_required(VERSION 3.18...3.31)
project(fprev LANGUAGES CXX)

option(FPREV_WERROR "Treat compiler warnings as errors" OFF)
option(FPREV_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

# A user who installs from source waits for the compiler. Most files are small and parse the same headers, so they are
# compiled as one. Each set of kernels sets its own target, and stays apart.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
file(GLOB kernels fprev/native/lanes/avx*.cpp fprev/native/lanes/portable.cpp)
set_source_files_properties(${kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS fprev/native/*.cpp)
# NOMINSIZE: the search and the replay are hot loops, not glue.
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_compile_features(_core PRIVATE cxx_std_17)
target_include_directories(_core PRIVATE fprev/native)
target_link_libraries(_core PRIVATE Threads::Threads)
# Replay must round exactly where its source says so. It reads neither exception flags nor errno, and saying so lets
# loops become vectors.
target_compile_options(_core PRIVATE -ffp-contract=off -fno-fast-math -fno-trapping-math -fno-math-errno -Wall -Wextra -Wshadow)
# The kernels say where to unroll. With -O3 they are no faster, and take half as long again to compile.
set(cost_model $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>)
target_compile_options(_core PRIVATE "$<$<CONFIG:Release>:-O2;-ftree-vectorize;${cost_model}>")
if(FPREV_WERROR)
  target_compile_options(_core PRIVATE -Werror)
endif()
if(FPREV_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  target_compile_options(_core PRIVATE ${sanitizers} -O1 -g1 -D_GLIBCXX_ASSERTIONS)
  target_link_options(_core PRIVATE ${sanitizers})
endif()

install(TARGETS _core LIBRARY DESTINATION fprev)

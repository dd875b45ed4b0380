cmake_minimum_required(VERSION 3.20)
project(gramfit LANGUAGES CXX)

option(GRAMFIT_WERROR "Treat compiler warnings as errors" OFF)
option(GRAMFIT_SELFTEST "Build the core's checks, which need no Python, instead of the extension" OFF)
set(GRAMFIT_SANITIZE "" CACHE STRING "The value for -fsanitize=, such as address,undefined")

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" OR MSVC)
  message(FATAL_ERROR "The kernels use the vector extensions of GCC and Clang.")
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Link-time optimisation could move one instruction set's code into another's.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

# Compensated arithmetic needs each rounding as written, and the checks need NaN. Given to the
# linker, some of these flags also change the arithmetic of the whole process. No later flag undoes
# all of them, so they are taken out of CXX, CXXFLAGS and LDFLAGS.
set(unsafe_flags -ffast-math -funsafe-math-optimizations -fassociative-math -freciprocal-math
  -ffinite-math-only -fno-signed-zeros -fno-honor-nans -fno-honor-infinities -fapprox-func
  -fsingle-precision-constant "-ffp-model=[a-z]+" "-fdenormal-fp-math=[a-z,-]+"
  "-mfpmath=[a-z0-9,+]+" -mdaz-ftz -mpc32 -mpc64)
list(JOIN unsafe_flags "|" unsafe_flags)
string(TOUPPER "${CMAKE_BUILD_TYPE}" config)
foreach(name CXX_COMPILER_ARG1 CXX_FLAGS CXX_FLAGS_${config} EXE_LINKER_FLAGS
    EXE_LINKER_FLAGS_${config} MODULE_LINKER_FLAGS MODULE_LINKER_FLAGS_${config})
  string(REGEX REPLACE "${unsafe_flags}" "" safe "${CMAKE_${name}}")
  string(REPLACE -Ofast -O3 safe "${safe}")
  if(NOT safe STREQUAL "${CMAKE_${name}}")
    message(STATUS "Ignoring the flags in CMAKE_${name} that change floating-point results")
    set(CMAKE_${name} "${safe}")
  endif()
endforeach()

include_directories(cpp)
# The first flag is for compilers that default to fast math. Nor may they fuse a product with a sum.
add_compile_options(-fno-fast-math -ffp-contract=off -fno-math-errno -Wall -Wextra)
add_link_options(-fno-fast-math -fno-unsafe-math-optimizations)
if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # On Windows GCC spills vectors with aligned moves, to a stack that it does not align.
  add_compile_options(-Wa,-muse-unaligned-vector-move)
endif()
if(GRAMFIT_WERROR)
  add_compile_options(-Werror)
endif()
if(GRAMFIT_SANITIZE)
  add_compile_options(-fsanitize=${GRAMFIT_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${GRAMFIT_SANITIZE})
endif()

find_package(Threads REQUIRED)
file(GLOB core_sources CONFIGURE_DEPENDS cpp/core/*/*.cpp)
add_library(core STATIC ${core_sources})
target_link_libraries(core PUBLIC Threads::Threads)

# Compiles the kernels for vectors of `width` doubles; further arguments are compiler flags.
function(add_kernels isa width registers)
  add_library(kernels_${isa} OBJECT cpp/kernels/kernels.cpp)
  target_compile_definitions(kernels_${isa} PRIVATE GRAMFIT_TABLE=kernels_${isa}
    GRAMFIT_ISA_NAME="${isa}" GRAMFIT_WIDTH=${width} GRAMFIT_REGISTERS=${registers})
  target_compile_options(kernels_${isa} PRIVATE -fno-exceptions ${ARGN})
  target_sources(core PRIVATE $<TARGET_OBJECTS:kernels_${isa}>)
endfunction()

# The compiler is asked, since the host's processor says nothing about a cross build.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" GRAMFIT_X86)
check_cxx_symbol_exists(__aarch64__ "" GRAMFIT_ARM)
if(GRAMFIT_X86)
  # Each set is capped too, since a -march in CXXFLAGS would give it the next one's intrinsics.
  add_kernels(baseline 2 16 -mno-avx)
  add_kernels(avx2 4 16 -mavx2 -mfma -mno-avx512f)
  add_kernels(avx512 8 32 -mavx512f -mavx512vl -mfma)
else()
  add_kernels(baseline 2 16)
endif()
if(GRAMFIT_ARM)
  add_kernels(neon 2 32)
endif()

# For code with no hot loop, where the time goes to compiling the same headers again and again.
function(build_quickly target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endfunction()

if(GRAMFIT_SELFTEST)
  file(GLOB selftest_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(selftest ${selftest_sources})
  target_link_libraries(selftest PRIVATE core)
  build_quickly(selftest)
else()
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
  pybind11_add_module(_gramfit_core NO_EXTRAS ${binding_sources})
  target_link_libraries(_gramfit_core PRIVATE core)
  build_quickly(_gramfit_core)
  install(TARGETS _gramfit_core DESTINATION gramfit)
endif()

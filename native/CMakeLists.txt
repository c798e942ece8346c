cmake_minimum_required(VERSION 3.26)
project(tensorlib LANGUAGES NONE)

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  message(FATAL_ERROR "tensorlib needs a C++17 compiler: install g++ or clang (on Debian and Ubuntu, "
                      "`apt install build-essential`), or name one in CXX.")
endif()
enable_language(CXX)

option(TL_PYTHON "Build the Python extension" ON)
option(TL_WERROR "Treat warnings as errors" OFF)
set(TL_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
find_package(Threads REQUIRED)

include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
# No implicit FMA: a vector's body and its tail must round alike.
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-math-errno -fno-strict-aliasing)
if(TL_WERROR)
  add_compile_options(-Werror)
endif()
if(TL_SANITIZE)
  add_compile_options(-fsanitize=${TL_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1 -O1)
  add_link_options(-fsanitize=${TL_SANITIZE})
endif()

file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cpp)
add_library(tl_native STATIC ${runtime_sources})
target_link_libraries(tl_native PUBLIC Threads::Threads)

# Compiles every kernel against simd/<name>.h, in the namespace tl::<name>.
function(add_cpu_target name)
  add_library(tl_${name} OBJECT ${kernel_sources})
  target_compile_definitions(tl_${name} PRIVATE TL_TARGET=${name} TL_SIMD_HEADER="simd/${name}.h")
  target_compile_options(tl_${name} PRIVATE ${ARGN})
  target_sources(tl_native PRIVATE $<TARGET_OBJECTS:tl_${name}>)
endfunction()

add_cpu_target(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_cpu_target(avx2 -mavx2 -mfma -mf16c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_cpu_target(neon)
endif()

if(TL_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)
  set(binding ${PROJECT_BINARY_DIR}/binding.cpp)
  add_custom_command(
    OUTPUT ${binding}
    COMMAND Python::Interpreter ${PROJECT_SOURCE_DIR}/emit_binding.py ${binding}
    DEPENDS emit_binding.py include/tensorlib_api.h)
  Python_add_library(_tensorlib_native MODULE USE_SABI 3.11 WITH_SOABI ${binding})
  set_source_files_properties(${binding} PROPERTIES COMPILE_OPTIONS -w)
  target_link_libraries(_tensorlib_native PRIVATE tl_native)
  install(TARGETS _tensorlib_native LIBRARY DESTINATION .)
endif()

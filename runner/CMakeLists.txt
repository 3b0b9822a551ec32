# On x86, against the executorch wheel; for Android, by way of build_android.sh.
cmake_minimum_required(VERSION 3.28)
project(qnn_runner CXX)

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release)
endif()

if(NOT ANDROID AND NOT executorch_DIR)
  find_package(Python3 REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND "${Python3_EXECUTABLE}" -c "import executorch; print(executorch.__path__[0], end='')"
    OUTPUT_VARIABLE wheel COMMAND_ERROR_IS_FATAL ANY)
  list(APPEND CMAKE_PREFIX_PATH "${wheel}")
endif()
find_package(executorch CONFIG REQUIRED)

add_library(qnn_runner STATIC
  src/decoder.cpp src/json.cpp src/manifest.cpp src/platform.cpp src/program.cpp
  src/request.cpp src/runner.cpp src/sampling.cpp src/sha256.cpp)
set_target_properties(qnn_runner PROPERTIES POSITION_INDEPENDENT_CODE ON)  # for an app's JNI library
set_target_properties(qnn_runner PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)  # builds sooner
target_compile_features(qnn_runner PUBLIC cxx_std_17)
target_compile_options(qnn_runner PRIVATE -Wall -Wextra)
target_include_directories(qnn_runner PUBLIC include)
target_link_libraries(qnn_runner PRIVATE ${CMAKE_DL_LIBS})

# The wheel's package and one built from source name their targets differently.
if(TARGET executorch::runtime)
  target_link_libraries(qnn_runner PRIVATE
    executorch::runtime executorch::kernels_optimized executorch::backend_qnn)
else()
  target_include_directories(qnn_runner SYSTEM PRIVATE ${EXECUTORCH_INCLUDE_DIRS})
  target_link_libraries(qnn_runner PRIVATE
    executorch extension_module_static extension_tensor portable_ops_lib portable_kernels
    qnn_executorch_backend)
endif()

add_executable(qnn-runner src/main.cpp)
target_compile_options(qnn-runner PRIVATE -Wall -Wextra)
target_link_libraries(qnn-runner PRIVATE qnn_runner)

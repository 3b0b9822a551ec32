#!/usr/bin/env bash
# Build the runner for Android, and gather what a phone needs where `--on adb` looks for it.
set -euo pipefail

fail() {
  echo "$1" >&2
  exit 1
}

[[ $# == 1 && -f $1/backends/qualcomm/CMakeLists.txt ]] ||
  fail "Usage: $0 DIR/executorch, a checkout of ExecuTorch v1.5.1 with its submodules."
toolchain=${ANDROID_NDK_ROOT:-}/build/cmake/android.toolchain.cmake
[[ -f $toolchain ]] || fail "Set ANDROID_NDK_ROOT to the Android NDK."
sdk=${QNN_SDK_ROOT:-}
[[ -f $sdk/lib/aarch64-android/libQnnHtp.so ]] || fail "Set QNN_SDK_ROOT to the QAIRT SDK."

here=$(cd -- "$(dirname -- "$0")" && pwd)
build=$here/build/android
out=${QNN_EXPORT_RUNNER:-${XDG_DATA_HOME:-$HOME/.local/share}/qnn-export/runner}
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
android=(
  -DCMAKE_TOOLCHAIN_FILE="$(realpath -- "$toolchain")"
  -DANDROID_ABI=arm64-v8a
  -DANDROID_PLATFORM=android-30
  -DCMAKE_BUILD_TYPE=Release
)

# The options are those of ExecuTorch's backends/qualcomm/scripts/build.sh that the runner needs,
# and the check of a .pte's structure, which a release build would leave out.
cmake -S "$1" -B "$build/executorch" "${android[@]}" \
  -DCMAKE_INSTALL_PREFIX="$build/installed" \
  -DPYTHON_EXECUTABLE="$(command -v python3)" \
  -DQNN_SDK_ROOT="$(realpath -- "$sdk")" \
  -DEXECUTORCH_BUILD_QNN=ON \
  -DEXECUTORCH_BUILD_EXTENSION_DATA_LOADER=ON \
  -DEXECUTORCH_BUILD_EXTENSION_FLAT_TENSOR=ON \
  -DEXECUTORCH_BUILD_EXTENSION_MODULE=ON \
  -DEXECUTORCH_BUILD_EXTENSION_NAMED_DATA_MAP=ON \
  -DEXECUTORCH_BUILD_EXTENSION_TENSOR=ON \
  -DEXECUTORCH_ENABLE_LOGGING=ON \
  -DEXECUTORCH_ENABLE_PROGRAM_VERIFICATION=ON
cmake --build "$build/executorch" --parallel "$jobs" --target install

cmake -S "$here" -B "$build/runner" "${android[@]}" \
  -DCMAKE_PREFIX_PATH="$build/installed" \
  -DCMAKE_FIND_ROOT_PATH_MODE_PACKAGE=BOTH
cmake --build "$build/runner" --parallel "$jobs"

mkdir -p -- "$out"
install -t "$out" -- \
  "$build/runner/qnn-runner" \
  "$build/executorch/backends/qualcomm/libqnn_executorch_backend.so" \
  "$sdk"/lib/aarch64-android/libQnn{Htp,System,HtpV[0-9][0-9]Stub}.so \
  "$sdk"/lib/hexagon-v*/unsigned/libQnnHtpV[0-9][0-9]Skel.so
echo "The runner and its libraries are in $out."

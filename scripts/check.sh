#!/usr/bin/env bash
# Checks of the compiled core. Run them through make: `make check-tsan` calls check_tsan.
set -euo pipefail

host=$(uname -m)

need() {
  command -v "$1" >/dev/null || { echo "This check needs $1 (Debian package: $2)." >&2; exit 1; }
}

# Builds $BUILD/$1/selftest. Further arguments go to CMake.
build_selftest() {
  cmake -S . -B "$BUILD/$1" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
    -DGRAMFIT_SELFTEST=ON -DGRAMFIT_WERROR=ON "${@:2}"
  cmake --build "$BUILD/$1" -- --quiet
}

# Older sanitizers crash at random under the address randomisation of newer kernels. Some
# containers forbid turning it off.
without_aslr() {
  if setarch -R true 2>/dev/null; then setarch -R "$@"; else "$@"; fi
}

# Takes the build's name, its sanitizers and its optimisation level, then the self-test's arguments.
# The level is low, since optimising sanitized kernels takes longer than running them.
run_sanitized_selftest() {
  need clang++ "clang libclang-rt-dev"
  build_selftest "$1" -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_CXX_FLAGS_RELEASE="$3" \
    -DGRAMFIT_SANITIZE="$2"
  without_aslr "$BUILD/$1/selftest" "${@:4}"
}

# Makes an environment in $1 that borrows its packages from the main one, but not the editable install.
borrow_packages() {
  local site='import sysconfig; print(sysconfig.get_path("purelib"))'
  python -m venv --without-pip "$1"
  python -c "$site" >"$("$1/bin/python" -c "$site")/borrowed.pth"
}

# Installs another build in $BUILD/$1/venv. Further arguments go to CMake.
install_variant() {
  local python=$BUILD/$1/venv/bin/python
  borrow_packages "$BUILD/$1/venv"
  CMAKE_ARGS="${*:2}" GRAMFIT_REQUIRE_NATIVE=1 GRAMFIT_WERROR=ON SKBUILD_INSTALL_STRIP=false \
    SKBUILD_BUILD_DIR="$BUILD/$1/cmake" \
    "$python" -m pip install --quiet --no-build-isolation --no-deps --ignore-installed .
}

# The build folder is that of the editable install, so that under ccache little is compiled again.
check_sdist() {
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  python -m build --sdist --no-isolation --outdir "$scratch" . >/dev/null
  borrow_packages "$scratch/venv"
  tar -xzf "$scratch"/*.tar.gz -C "$scratch"
  cd "$scratch"/gramfit-*/
  CCACHE_BASEDIR=$PWD GRAMFIT_REQUIRE_NATIVE=1 ../venv/bin/python -m pip install --quiet \
    --no-build-isolation --no-deps --ignore-installed --config-settings=build-dir=build/editable .
  cd ..
  GRAMFIT_BACKEND=native venv/bin/python -c 'if True:
    import sys, gramfit
    assert gramfit.__file__.startswith(sys.prefix)
    assert gramfit.fit([1, 2, 3, 5], [3, 5, 7, 11]).params.round(9).tolist() == [1, 2]
    print("The sdist installs and fits")'
}

check_asan() {
  need g++ g++
  CXX=g++ install_variant asan -DGRAMFIT_SANITIZE=address,undefined -DCMAKE_CXX_FLAGS_RELEASE=-O1
  # Python does not link libstdc++, and ASan must find it at start-up to follow exceptions.
  # Python also leaks at exit by design; check_core_asan looks for the core's leaks.
  LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1 \
    without_aslr "$BUILD/asan/venv/bin/python" -m pytest -n auto --dist worksteal --capture=sys "$@"
}

check_core_asan() { run_sanitized_selftest core-asan address,undefined -O0 "$@"; }

check_tsan() { run_sanitized_selftest tsan thread -O1 "$@"; }

check_clang() {
  need clang++ clang
  CXX=clang++ install_variant clang
  "$BUILD/clang/venv/bin/python" -m pytest -n auto tests/backends tests/test_linalg.py "$@"
  weak_symbols_in "$BUILD/clang/cmake"
}

# Runs the self-test for architecture $1 on QEMU's CPU model $2, which must get the kernels named
# by the further arguments. The build is given flags that it must ignore.
emulate() {
  local compiler=$1-linux-gnu-g++
  [[ $1 != "$host" ]] || compiler=g++
  need "$compiler" "g++-${1/_/-}-linux-gnu"
  need "qemu-$1" qemu-user
  build_selftest "$1" -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR="$1" \
    -DCMAKE_CXX_COMPILER="$compiler" -DCMAKE_CXX_FLAGS="-ffast-math -funsafe-math-optimizations" \
    -DCMAKE_EXE_LINKER_FLAGS="-static -Ofast"
  weak_symbols_in "$BUILD/$1"
  "qemu-$1" -cpu "$2" "$BUILD/$1/selftest" --quick "${@:3}"
}

check_cross() {
  if [[ $host == x86_64 ]]; then
    emulate aarch64 cortex-a72 neon baseline
  else
    # QEMU does not emulate AVX-512, so those kernels are only compiled.
    emulate x86_64 max avx2 baseline
  fi
}

check_baseline() {
  emulate x86_64 qemu64 baseline
  [[ $host == x86_64 ]] || return 0
  # The installed extension too, on the oldest CPU that NumPy runs on.
  qemu-x86_64 -cpu Nehalem "$(command -v python)" -m pytest tests/test_linalg.py "$@"
}

check_windows() {
  local compiler=x86_64-w64-mingw32-g++-posix
  need "$compiler" g++-mingw-w64-x86-64-posix
  need wine "wine wine64"
  build_selftest windows -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_CXX_COMPILER="$compiler" \
    -DCMAKE_EXE_LINKER_FLAGS=-static
  # Not in the checkout: Wine links to /, and building the sdist would follow that link.
  scratch=$(mktemp -d)
  trap 'WINEPREFIX=$scratch wineserver -w; rm -rf "$scratch"' EXIT
  WINEPREFIX=$scratch WINEDEBUG=-all wine "$BUILD/windows/selftest.exe" "$@"
}

# Every set of kernels must compile when CXXFLAGS names a CPU with AVX-512. Parsing shows it.
check_march() {
  local compiler=x86_64-linux-gnu-g++
  [[ $host != x86_64 ]] || compiler=g++
  need "$compiler" g++-x86-64-linux-gnu
  cmake -S . -B "$BUILD/march" -G Ninja --log-level=WARNING -DGRAMFIT_SELFTEST=ON \
    -DCMAKE_CXX_COMPILER="$compiler" -DCMAKE_CXX_FLAGS=-march=x86-64-v4
  ninja -C "$BUILD/march" -t commands kernels_baseline kernels_avx2 kernels_avx512 |
    sed 's/$/ -fsyntax-only/' | (cd "$BUILD/march" && sh -e)
  echo "The kernels compile with -march=x86-64-v4"
}

# The linker keeps one copy of a weak symbol, and could give AVX-512 code to the baseline.
weak_symbols_in() {
  local object exported
  for object in "$1"/CMakeFiles/kernels_*.dir/cpp/kernels/*.o; do
    exported=$(nm --demangle --extern-only --defined-only --format=just-symbols "$object")
    if [[ ! $exported =~ ^gramfit::kernels_[a-z0-9]+$ ]]; then
      printf '%s must export its table alone, but exports:\n%s\n' "$object" "$exported" >&2
      exit 1
    fi
    echo "$exported is the only symbol of its object"
  done
}

check_symbols() { weak_symbols_in "$BUILD/editable"; }

"check_${1//-/_}" "${@:2}"

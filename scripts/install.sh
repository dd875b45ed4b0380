#!/usr/bin/env bash
# Installs gramfit, editable and with the extra $1, into the Python on PATH. Run it through make.
set -euo pipefail

# An editable build never falls back by itself, so that a mistake in the C++ is seen.
headers=$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')
if ! echo '#include <Python.h>' | ${CXX:-c++} -I"$headers" -x c++ -E - >/dev/null 2>&1; then
  echo "Found no C++ compiler with Python's headers, so the compiled core cannot be built." >&2
  echo "Once they are installed, run 'make clean' to build it." >&2
  export GRAMFIT_PURE_PYTHON=1
fi

echo "Installing gramfit[$1]. The first time takes a few minutes."
python -m pip install --quiet --no-compile --no-build-isolation \
  --config-settings=build-dir="$BUILD/editable" --editable ".[$1]"

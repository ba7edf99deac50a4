#!/usr/bin/env bash
# Builds, runs the GPU tests and prints the table of targets. Rows that need a GPU say so without one.
# $PYTHON must have this package's dependencies and pytest. Arguments choose rows by a word of their name.
set -uo pipefail
cd "$(dirname "$0")/../.." || exit 3
python=${PYTHON:-python3}
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}

"$python" -m compileall -q pantheon_accept # as installing a wheel does
"$python" -m pytest --quiet --tb=short tests/test_gpu.py
tests=$?
"$python" tests/benchmarks/targets.py "$@" && exit "$tests"

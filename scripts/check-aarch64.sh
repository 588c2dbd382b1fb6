#!/usr/bin/env bash
# Type-checks the programs for 64-bit Arm Linux (GH200, Jetson), where a C char is unsigned.
# Nothing is linked, so no cross linker is needed. conda-forge has no Arm standard library for
# this compiler, so that is checked from source too.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/toolchain.sh
use_ptx_rust
exec cargo check --locked --package gpulab --package gpulab-drop-in \
  --target aarch64-unknown-linux-gnu -Zbuild-std --target-dir "${CARGO_TARGET_DIR:-target}/aarch64"

#!/usr/bin/env bash
# The tests that need a GPU, which `cargo test` reports as ignored. Some need nvcc or a launcher.
#
# usage: scripts/gpu-suite.sh              build them, and run them here
#        scripts/gpu-suite.sh build DIR    put them in DIR, to copy to a machine without cargo
#        scripts/gpu-suite.sh run DIR      run those, from a checkout on that machine
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

build() {
  local built program
  built=$(
    cd "$root"
    cargo test --release --no-run --message-format json-render-diagnostics \
      --package gpulab --package gpulab-collectives --test 'gpu_*' --lib
  )
  mkdir -p "$1"
  rm -f "$1"/test-*
  while read -r program; do
    case "${program##*/}" in
      gpulab)
        install --strip "$program" "${program%/*}/deps/libgpulab_nccl.so" "$1"
        ;;
      gpu_* | gpulab-* | gpulab_collectives-*) install --strip "$program" "$1/test-${program##*/}" ;;
    esac
  done < <(sed -nE 's/.*"executable":"([^"]+)".*/\1/p' <<<"$built")
}

run() {
  local folder tests failed=0
  folder=$(cd "$1" && pwd)
  export GPULAB_BIN="$folder/gpulab" CUDA_DEVICE_MAX_CONNECTIONS=32
  cd "$root"
  "$GPULAB_BIN" topology >/dev/null
  for tests in "$folder"/test-*; do
    # One at a time: kernels that wait for each other need the whole GPU.
    timeout 1800 "$tests" --ignored --test-threads 1 || failed=1
  done
  return "$failed"
}

case "${1:-}" in
  "") build "$root/target/gpu-suite" && run "$root/target/gpu-suite" ;;
  build | run) "$1" "${2:?name a folder}" ;;
  *) sed -n 's/^# \{0,1\}//;2,6p' "$0" >&2 && exit 2 ;;
esac

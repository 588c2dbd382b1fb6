#!/usr/bin/env bash
# Downloads NVIDIA's NCCL wheel to where gpulab looks for it. Needs pip, and no root.
#
# usage: scripts/get-nccl.sh [VERSION [CUDA_MAJOR]]
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/toolchain.sh

version="${1:-2.32.7}"
# A build for a newer CUDA than the driver's loads, and then fails.
driver=$(nvidia-smi 2>/dev/null | sed -nE 's/.*CUDA Version: ([0-9]+).*/\1/p') || true
# CUDA 13 has no code for GPUs older than Turing, such as the V100.
oldest=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
  sed -nE 's/^([0-9]+)\.([0-9])$/\1\2/p' | sort -n | sed -n 1p) || true
cuda="${2:-$((${driver:-12} >= 13 && ${oldest:-0} >= 75 ? 13 : 12))}"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
python3 -m pip download --quiet --no-deps --dest "$work" "nvidia-nccl-cu$cuda==$version"
python3 -m zipfile --extract "$work"/*.whl "$work/wheel"
mkdir -p "$tools/nccl"
mv "$work/wheel/nvidia/nccl/lib/libnccl.so.2" "$tools/nccl/"
echo "NCCL $version for CUDA $cuda is in $tools/nccl, where gpulab will find it."

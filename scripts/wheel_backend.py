"""What pip calls to build the wheel: maturin, once the library is where it will be packed."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import maturin

# pip puts what is under `data` in the environment's own folder, where `gpulab run` looks.
PACKED = Path("target/wheel/data/lib/gpulab/libnccl.so.2")


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    """Build the wheel. `pip wheel -C profile=dev` leaves it unoptimised."""
    profile = f"--profile={(config_settings or {}).get('profile', 'release')}"
    cargo = ["cargo", "build", "--locked", "--package=gpulab-drop-in", profile]
    said = subprocess.check_output([*cargo, "--message-format=json-render-diagnostics"])
    files = (file for line in said.splitlines() for file in json.loads(line).get("filenames", []))
    PACKED.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(next(file for file in files if file.endswith("/libgpulab_nccl.so")), PACKED)

    os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"
    return str(maturin.build_wheel(wheel_directory, {"build-args": profile}, metadata_directory))

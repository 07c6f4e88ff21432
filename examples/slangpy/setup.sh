#!/usr/bin/env bash
# Installs SlangPy, a copy of its test suite and lavapipe (Vulkan on the CPU) into examples/slangpy/work.
# Needs x86-64 Linux, python3 with venv, the Vulkan loader (Debian: libvulkan1) and micromamba.
set -euo pipefail
work=$(cd "$(dirname "$0")" && pwd)/work

if ! command -v micromamba >/dev/null; then
  # Debian 12's own lavapipe lacks VK_KHR_shader_non_semantic_info, without which SlangPy finds no device.
  echo "setup.sh: micromamba is needed, to get a recent lavapipe from conda-forge" >&2
  exit 1
fi
mkdir -p "$work/suite"
test -d "$work/mesa" || micromamba create --quiet --yes --prefix "$work/mesa" --channel conda-forge mesa-lavapipe=26.2.3
test -d "$work/venv" || python3 -m venv "$work/venv"
"$work/venv/bin/pip" install --quiet \
  slangpy==0.43.1 numpy deepdiff pytest==9.2.0 pytest-xdist==3.9.0 pytest-timeout==2.4.0 py-spy==0.4.4

test -d "$work/suite/tests" || cp -r "$work"/venv/lib/python3*/site-packages/slangpy/tests "$work/suite/"
echo '[pytest]' >"$work/suite/pytest.ini"
"$work/../run" python -c 'import slangpy; print("ready:", slangpy.Device(type=slangpy.DeviceType.vulkan).info.adapter_name)'

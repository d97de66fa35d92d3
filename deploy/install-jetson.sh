#!/usr/bin/env bash
# Installs edge-pano on a Jetson with JetPack 6.1 or later, and keeps JetPack's TensorRT and OpenCV and NVIDIA's torch.
set -euo pipefail

usage="usage: deploy/install-jetson.sh [--run-only] [VENV]
  --run-only  leave out torch: run bundles, but do not adapt or export
  VENV        where to install; the default is .venv in edge-pano's folder"
root=$(realpath "$(dirname "$0")/..")
venv=$root/.venv
extras=tensorrt,serve,bags,adapt

fail() {
    echo "error: $1" >&2
    exit 2
}

for argument in "$@"; do
    case $argument in
        --run-only) extras=tensorrt,serve,bags ;;
        -h | --help) echo "$usage" && exit ;;
        -*) fail "unknown option $argument; $usage" ;;
        *) venv=$(realpath --canonicalize-missing "$argument") ;;
    esac
done

# pyproject.toml tests for the same word, to leave out pip's OpenCV and TensorRT.
[[ $(uname -r) == *tegra* ]] ||
    fail "the kernel is $(uname -r), and a Jetson's has 'tegra' in its name; on a desktop: pip install '.[adapt,tensorrt]'"
if [[ -e $venv/pyvenv.cfg ]]; then
    grep -q '^include-system-site-packages = true' "$venv/pyvenv.cfg" ||
        fail "$venv cannot see JetPack's packages; delete it, or give another folder"
elif [[ -n $(ls -A "$venv" 2>/dev/null) ]]; then
    fail "$venv exists and is no virtual environment; give another folder"
fi

export PATH=$PATH:/usr/local/cuda/bin # pycuda's build finds CUDA through nvcc
system_python=${SYSTEM_PYTHON:-/usr/bin/python3} # the one that JetPack's bindings were built for, never conda's
has() { "$1" -c 'import sys, importlib.util as u; sys.exit(not u.find_spec(sys.argv[1]))' "$2"; }
as_root() { if [[ $(id -u) == 0 ]]; then "$@"; else sudo "$@"; fi; }

packages=(build-essential gstreamer1.0-{plugins-bad,plugins-good,tools} libopenblas0 python3-dev python3-venv)
if ! { command -v nvcc >/dev/null && has "$system_python" tensorrt && has "$system_python" cv2; }; then
    packages+=(nvidia-jetpack)
fi
as_root apt-get update
as_root apt-get install --yes --no-remove "${packages[@]}"

"$system_python" -m venv --system-site-packages "$venv"
python=$venv/bin/python
"$python" -m pip install --upgrade pip

constraints=$venv/constraints.txt
cp "$root/deploy/jetson-constraints.txt" "$constraints"
if [[ $extras == *adapt* ]]; then
    if ! "$python" -c 'import sys, torch; sys.exit(not torch.version.cuda)' 2>/dev/null; then
        if [[ $("$python" --version) == "Python 3.10."* ]]; then
            # JetPack 6 has no torch, and PyPI's has no kernels for it.
            "$python" -m pip install --force-reinstall --no-deps torch==2.8.0 \
                --index-url "${TORCH_INDEX_URL:-https://pypi.jetson-ai-lab.io/jp6/cu126}"
            # Some builds of it link cuDSS, which JetPack lacks. That wheel's dependencies would hide JetPack's cuBLAS.
            "$python" -m pip install --no-deps nvidia-cudss-cu12
            ln -sf ../../nvidia/cu12/lib/libcudss.so.0 "$venv/lib/python3.10/site-packages/torch/lib/"
        else
            "$python" -m pip install --upgrade torch --constraint "$constraints" \
                --index-url "${TORCH_INDEX_URL:-https://download.pytorch.org/whl/cu130}"
        fi
    fi
    "$python" -c 'from importlib.metadata import version; print("torch==" + version("torch"))' >>"$constraints"
fi
"$python" -m pip install --constraint "$constraints" "${root}[$extras]"

printf 'Installed. Next:\n  source %q\n  edge-pano doctor\n' "$venv/bin/activate"

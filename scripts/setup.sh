#!/usr/bin/env bash
# Installs what is missing, and leaves build/bin/npud, build/bin/npuctl and .venv/bin/python, which
# has PyTorch and npushim. With --dev it adds what the tests and linters need.
# PYTHON names the interpreter whose PyTorch to use (default: python3).
set -euo pipefail
cd "$(dirname "$0")/.."

dev=false
case "${1:-}" in
  --dev) dev=true ;;
  "") ;;
  *) echo "usage: scripts/setup.sh [--dev]" >&2; exit 2 ;;
esac

say() { echo "setup: $*"; }
pip_install() { .venv/bin/python -m pip install --quiet --root-user-action=ignore "$@"; }
has_module() { "$1" -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('$2'))"; }

install_system_packages() {
  local packages=(
    ca-certificates ccache cmake dpkg-dev file g++ ninja-build pkg-config protobuf-compiler
    protobuf-compiler-grpc python3-dev python3-venv
  )
  mapfile -t -O "${#packages[@]}" packages <packaging/libraries.txt
  if $dev; then
    packages+=(
      clang clang-format clang-tidy git iproute2 libgmock-dev libgtest-dev openssl procps time
    )
  fi
  scripts/apt_install.sh "${packages[@]}"
}

make_environment() {
  local python=${PYTHON:-python3} conda
  [[ -e .venv/ready ]] && return
  rm -rf .venv
  conda=$(command -v micromamba mamba conda | head -n 1 || true)
  if has_module "$python" torch; then
    say "making .venv, which uses the PyTorch that $python has"
    "$python" -m venv .venv
    # --system-site-packages would miss it if that Python is itself a virtual environment.
    "$python" -c 'import site, sys
print("import site;", *(f"site.addsitedir({p!r});" for p in sys.path if p.endswith("-packages")))' \
      >"$(.venv/bin/python -c 'import site; print(site.getsitepackages()[0])')/outer.pth"
  elif [[ -n $conda ]] && say "installing conda-forge's pytorch-cpu in .venv (1.7 GB on disk)" &&
    "$conda" create -q -y -p "$PWD/.venv" --override-channels -c conda-forge \
      python=3.11 pytorch-cpu numpy pip >/dev/null; then
    :
  else
    rm -rf .venv
    "$python" -m venv .venv
    .venv/bin/python -m pip install --quiet --upgrade pip
    say "installing PyTorch's CPU build in .venv"
    if ! pip_install --retries 1 --timeout 15 --index-url https://download.pytorch.org/whl/cpu torch; then
      say "that could not be had; installing PyPI's PyTorch, which takes several GB"
      pip_install torch
    fi
    pip_install numpy
  fi
  .venv/bin/python -m pip install --quiet --upgrade 'pip>=23' 2>.venv/pip.log ||
    { cat .venv/pip.log >&2; exit 1; }
  # An outer torchrun would start its ranks in the outer Python, which has no npushim.
  if [[ ! -e .venv/bin/torchrun ]]; then
    printf '#!/bin/sh\nexec "${0%%/*}/python" -m torch.distributed.run "$@"\n' >.venv/bin/torchrun
    chmod +x .venv/bin/torchrun
  fi
  touch .venv/ready
}

# Runs the command unless it has already run with the files as they are now.
when_changed() {
  local stamp=.venv/$1.sha256 files=$2 digest
  shift 2
  # shellcheck disable=SC2086
  digest=$(find $files -type f -not -name '*.pyc' -not -name '*_test.cc' -print0 | sort -z |
    xargs -0 sha256sum | sha256sum)
  [[ -e $stamp && $(<"$stamp") == "$digest" ]] && return
  "$@"
  echo "$digest" >"$stamp"
}

install_shim() {
  say "installing npushim in .venv"
  pip_install --force-reinstall --config-settings=build-dir=build/wheel .
}

install_test_packages() {
  say "installing in .venv: $(grep -v '^#' tests/requirements.txt | xargs)"
  pip_install -r tests/requirements.txt
}

build_programs() {
  local options=(-DPython_EXECUTABLE="$PWD/.venv/bin/python")
  $dev && options+=(-DNPUD_BUILD_TESTS=ON)
  command -v ccache >/dev/null && options+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache)
  [[ -x build/bin/npud ]] || say "building npud and npuctl (5 to 10 minutes on two cores; see build/build.log)"
  cmake -S . -B build -G Ninja --log-level=WARNING "${options[@]}" >/dev/null
  cmake --build build --parallel "$(nproc)" >build/build.log || { cat build/build.log; exit 1; }
}

# Lets ccache serve another checkout of the same sources.
export CCACHE_BASEDIR=$PWD
install_system_packages
make_environment
build_programs
when_changed npushim "CMakeLists.txt VERSION pyproject.toml common/base common/request ipc proto shim" install_shim
if $dev; then when_changed tests tests/requirements.txt install_test_packages; fi

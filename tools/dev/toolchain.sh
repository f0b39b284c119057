# shellcheck shell=bash
# Installs the toolchain in the user's cache folder, where every clone shares it. Sourced by ./dev.

readonly MICROMAMBA_URL=https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0/micromamba-linux-64
readonly MICROMAMBA_SHA256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3
readonly CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/understory

say() { printf '%s\n' "$*" >&2; }
die() { say "dev: $*"; exit 1; }
digest() { cat "$@" | sha256sum | cut -c1-12; }

# Prints the command that creates conda environments, fetching micromamba if there is none.
find_installer() {
  local name fetched=$CACHE/micromamba
  for name in micromamba mamba conda "$fetched"; do
    command -v "$name" && return
  done
  if curl --fail --silent --location --connect-timeout 20 --output "$fetched.part" "$MICROMAMBA_URL" 2>/dev/null &&
    sha256sum --check --status <<<"$MICROMAMBA_SHA256  $fetched.part"; then
    chmod +x "$fetched.part" && mv "$fetched.part" "$fetched" && echo "$fetched"
  else
    rm -f "$fetched.part"
    die "could not fetch and verify micromamba; install micromamba, mamba or conda, put it on PATH and run this again"
  fi
}

# install_once FOLDER COMMAND...: runs the command unless it has already filled the folder.
install_once() {
  local folder=$1
  shift
  mkdir -p "$CACHE"
  (
    flock 9
    [[ -e $folder/.complete ]] && exit
    rm -rf "$folder"
    "$@" >&2
    touch "$folder/.complete"
  ) 9>"$CACHE/install.lock"
}

# create_environment FOLDER FILE
create_environment() {
  local installer
  installer=$(find_installer)
  say "Installing $2 in $1 (once; a minute or two)"
  MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$CACHE/mamba} CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
    "$installer" env create --quiet --prefix "$1" --file "$2"
}

use_toolchain() {
  [[ $(uname -sm) == "Linux x86_64" ]] || die "the toolchain is for Linux on x86-64, and this is $(uname -sm)"
  UNDERSTORY_ENV=$CACHE/env-$(digest environment.yml)
  install_once "$UNDERSTORY_ENV" create_environment "$UNDERSTORY_ENV" environment.yml
  local tools=$UNDERSTORY_ENV/bin/x86_64-conda-linux-gnu
  export UNDERSTORY_ENV PATH=$UNDERSTORY_ENV/bin:$PATH JAVA_HOME=$UNDERSTORY_ENV/lib/jvm
  export CC=$tools-gcc AR=$tools-ar LD=$tools-ld NM=$tools-nm STRIP=$tools-strip
}

# create_python FOLDER FILE
create_python() {
  say "Installing $2 in $1 (once)"
  uv venv --quiet --python "$UNDERSTORY_ENV/bin/python" "$1"
  # XGBoost asks for NCCL, which is large and is needed only to train on several GPUs.
  uv pip install --quiet --system-certs --python "$1" --requirement "$2" --excludes <(echo nvidia-nccl-cu13)
}

use_python() { use_requirements tests/requirements.txt; }

# use_requirements FILE INCLUDED...
use_requirements() {
  local folder
  folder=$CACHE/python-$(digest environment.yml "$@")
  install_once "$folder" create_python "$folder" "$1"
  export PATH=$folder/bin:$PATH PYTHONPATH=$PWD/client/python:$PWD/bazel-bin/server/python
  python client/python/generate.py
}

# fastai needs PyTorch, whose CPU-only build comes from conda-forge.
use_fastai() {
  local folder
  folder=$CACHE/fastai-$(digest tests/python/environment.yml)
  install_once "$folder" create_environment "$folder" tests/python/environment.yml
  export UNDERSTORY_FASTAI_PYTHON=$folder/bin/python
}

# biome ARGS...: lints or formats the page.
biome() {
  local folder
  folder=$CACHE/biome-$(digest tests/page/environment.yml)
  install_once "$folder" create_environment "$folder" tests/page/environment.yml
  "$folder/bin/biome" "$@" server/http/page
}

# python_apart NAME FILE: prints the folder of a Python that has those requirements alone.
python_apart() {
  local folder
  folder=$CACHE/$1-$(digest environment.yml "$2")
  install_once "$folder" create_python "$folder" "$2"
  echo "$folder"
}

# test_apart NAME ARGS...: runs tests/NAME with a Python of its own.
test_apart() {
  local folder
  folder=$(python_apart "$1" "tests/$1/requirements.txt")
  "$folder/bin/pytest" "tests/$1" "${@:2}"
}

# Prints the architectures of this host's GPUs that nvcc knows, as in 75,90, or nothing.
found_gpus() {
  nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | sed 's/^/sm_/; s/\.//' |
    grep -Fxf <(nvcc --list-gpu-code) | cut -c4- | sort -nu | paste -sd, || true
}

# create_clang FOLDER: Bazel asks a compiler where its headers are, so the flags that decide that
# go in a script.
create_clang() {
  mkdir "$1"
  printf '#!/bin/sh\nexec %q --target=x86_64-conda-linux-gnu --gcc-toolchain=%q --sysroot=%q "$@"\n' \
    "$UNDERSTORY_ENV/bin/clang-22" "$UNDERSTORY_ENV" "$UNDERSTORY_ENV/x86_64-conda-linux-gnu/sysroot" >"$1/clang"
  chmod +x "$1/clang"
}

# bazel COMMAND ARGS...: a build is for the GPUs that it finds, unless ARGS name others.
bazel() {
  local gpus compiler=$CC flags=(--disk_cache="$CACHE/bazel" --experimental_disk_cache_gc_max_size=10G)
  gpus=$(found_gpus)
  [[ -z $gpus ]] || flags+=(--define "cuda_architectures=$gpus")
  case $1 in build | test | run | cquery) ;; *) flags=() ;; esac
  if [[ $* =~ --config=(asan|tsan|fuzz) ]]; then
    install_once "$UNDERSTORY_ENV-clang" create_clang "$UNDERSTORY_ENV-clang"
    compiler=$UNDERSTORY_ENV-clang/clang
  fi
  CC=$compiler "$UNDERSTORY_ENV/bin/bazel" "$1" "${flags[@]}" "${@:2}"
}

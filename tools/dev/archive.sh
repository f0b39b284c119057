# shellcheck shell=bash
# Packs programs with the toolchain's shared libraries, to run on any Linux with glibc 2.28 or
# later. Sourced by ./dev.

# Turing to Blackwell. The driver compiles the PTX for any other.
readonly ALL_GPUS=75,80,86,89,90,100,120
readonly MOST_BUNDLE_BYTES=$((50 << 20))

# gather FOLDER PROGRAM...: makes the folder afresh, with bin/ and lib/.
gather() {
  local folder=$1 program library
  shift
  rm -rf "$folder"
  mkdir -p "$folder"/{bin,lib}
  for program; do
    install "$program" "$folder/bin"
    while read -r library; do
      install "$library" "$folder/lib"
    done < <(ldd "$program" | sed -n "s|.* => \($UNDERSTORY_ENV/.*\) (0x.*|\1|p")
  done
  "$STRIP" --strip-unneeded "$folder"/bin/* "$folder"/lib/*
}

add_licences() { "$UNDERSTORY_ENV/bin/python" deploy/package/licences.py "$UNDERSTORY_ENV" "$1"; }

# stage FOLDER PROGRAM...: the same, ready to run, and with licences/ and the demo.
stage() {
  gather "$@"
  add_licences "$1"
  # shellcheck disable=SC2016 # The loader expands $ORIGIN.
  patchelf --force-rpath --set-rpath '$ORIGIN/../lib' "$1"/bin/* "$1"/lib/*
  mkdir "$1/demo"
  cp -r models/demo/{README.md,examples.jsonl,repository} "$1/demo"
}

# stage_engine FOLDER: builds what a wheel holds besides Python, for the GPUs in UNDERSTORY_GPUS.
# By default that is the oldest, whose PTX the driver compiles for any other. Pip runs this in a
# clone that it then deletes, so Bazel leaves no server, and nothing outside FOLDER but its cache.
stage_engine() {
  local built=$1/built/bin
  "$UNDERSTORY_ENV/bin/bazel" --batch --output_base="$1/bazel" build --disk_cache="$CACHE/bazel" \
    --symlink_prefix="$1/built/" --define "cuda_architectures=${UNDERSTORY_GPUS:-${ALL_GPUS%%,*}}" \
    //:understory //server/python:native.abi3.so
  gather "$1/engine" "$built"/understory{,_arrow.so} "$built/server/python/native.abi3.so"
  add_licences "$1/engine"
  "$UNDERSTORY_ENV/bin/python" deploy/package/isolate.py "$1/engine"
}

# pack FOLDER: turns it into FOLDER.tar.gz, which any user can read once it is unpacked.
pack() {
  tar --create --gzip --sort=name --owner=0 --group=0 --mode=u+w,go=u-w \
    --directory "$(dirname "$1")" --file "$1.tar.gz" "$(basename "$1")"
  rm -rf "$1"
  du -h "$1.tar.gz"
}

# pack_programs FOLDER PROGRAM...: writes FOLDER.tar.gz, with the README and the proto files.
pack_programs() {
  stage "$@"
  cp deploy/package/README.md "$1"
  find proto -name '*.proto' -exec cp --parents --target-directory "$1" {} +
  pack "$1"
}

# package_binary BINARY FOLDER: writes FOLDER/understory.tar.gz, and for the image
# FOLDER/understory-server.tar.gz, which has no Arrow.
package_binary() {
  pack_programs "$2/understory" "$1" "${1}_arrow.so"
  pack_programs "$2/understory-server" "$1"
}

make_package() {
  local project
  bazel build --define "cuda_architectures=$ALL_GPUS" //:understory
  package_binary bazel-bin/understory dist
  [[ ${1:-} != archive ]] || return 0
  rm -f dist/understory_*.whl
  for project in . client/python; do
    UNDERSTORY_GPUS=$ALL_GPUS uv build --quiet --system-certs --wheel --no-create-gitignore \
      --python "$UNDERSTORY_ENV/bin/python" --out-dir dist "$project"
  done
  du -h dist/*.whl
}

make_gpu_bundle() {
  use_python
  bazel build --define "cuda_architectures=$ALL_GPUS" //:understory //kernels/cuda:gpu_test \
    //tests/bench:time_engine //server/python
  stage dist/gpu-bundle bazel-bin/understory bazel-bin/kernels/cuda/gpu_test bazel-bin/tests/bench/time_engine
  python -m tests.bench "$@" --save-suite "$PWD/dist/gpu-bundle/suite"
  install tests/gpu/check.py dist/gpu-bundle/check
  cp tests/gpu/libraries.py dist/gpu-bundle
  mkdir dist/gpu-bundle/python
  cp -rL --no-preserve=mode client/python/understory bazel-bin/server/python/understory_engine dist/gpu-bundle/python
  find dist/gpu-bundle/python -name __pycache__ -prune -exec rm -r {} +
  pack dist/gpu-bundle
  (($(stat -c %s dist/gpu-bundle.tar.gz) < MOST_BUNDLE_BYTES)) || die "the bundle has grown past 50 MiB"
}

# shellcheck shell=bash
# Packs programs with the toolchain's shared libraries, to run on any Linux with glibc 2.28 or
# later. Sourced by ./dev.

# Turing to Blackwell: all that CUDA 13 compiles for. PTX for the last covers later ones.
readonly ALL_GPUS=75,80,86,89,90,100,120
readonly MOST_BUNDLE_BYTES=$((50 << 20))

# stage NAME PROGRAM...: makes dist/NAME afresh, with bin/, lib/ and the demo.
stage() {
  local folder=dist/$1 program library
  shift
  rm -rf "$folder"
  mkdir -p "$folder"/{bin,lib,demo}
  cp -r models/demo/{README.md,examples.jsonl,repository} "$folder/demo"
  for program; do
    install "$program" "$folder/bin"
    while read -r library; do
      install "$library" "$folder/lib"
    done < <(ldd "$program" | sed -n "s|.* => \($UNDERSTORY_ENV/.*\) (0x.*|\1|p")
  done
  "$STRIP" --strip-unneeded "$folder"/bin/* "$folder"/lib/*
  # shellcheck disable=SC2016 # The loader expands $ORIGIN.
  patchelf --force-rpath --set-rpath '$ORIGIN/../lib' "$folder"/bin/* "$folder"/lib/*
}

# pack NAME: turns dist/NAME into dist/NAME.tar.gz.
pack() {
  tar --create --gzip --owner=0 --group=0 --directory dist --file "dist/$1.tar.gz" "$1"
  rm -rf "dist/$1"
  du -h "dist/$1.tar.gz"
}

make_package() {
  bazel build --define "cuda_architectures=$ALL_GPUS" //:understory
  stage understory bazel-bin/understory
  mkdir dist/understory/proto
  cp -r proto/understory dist/understory/proto
  pack understory
}

make_gpu_bundle() {
  use_python
  bazel build --define "cuda_architectures=$ALL_GPUS" //:understory //kernels/cuda:gpu_test //tests/bench:time_engine
  stage gpu-bundle bazel-bin/understory bazel-bin/kernels/cuda/gpu_test bazel-bin/tests/bench/time_engine
  python -m tests.bench "$@" --save-suite "$PWD/dist/gpu-bundle/suite"
  install tools/dev/check_gpu.sh dist/gpu-bundle/check
  pack gpu-bundle
  (($(stat -c %s dist/gpu-bundle.tar.gz) < MOST_BUNDLE_BYTES)) || die "the bundle has grown past 50 MiB"
}

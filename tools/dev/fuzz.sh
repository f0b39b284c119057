# shellcheck shell=bash
# Builds and runs a libFuzzer target. Sourced by ./dev.

# run_fuzzer WHAT [SECONDS]
run_fuzzer() {
  local what=${1:-} seconds=${2:-600} target work
  case $what in
    xgboost | lightgbm | catboost | treelite) target=model_fuzzer ;;
    batch | http) target=${what}_fuzzer ;;
    *) usage >&2 && exit 2 ;;
  esac
  use_python
  bazel build --config=fuzz "//tests/fuzz:$target"

  work=$CACHE/fuzz/$what
  mkdir -p "$work/corpus"
  install -T "bazel-fuzz-bin/tests/fuzz/$target" "$work/fuzzer"
  python -m tests.fuzz.seeds "$what" "$work/corpus"
  say "Anything found is saved in $work; run $work/fuzzer FILE to repeat it"
  ASAN_OPTIONS=detect_container_overflow=0:allow_user_poisoning=0:allow_addr2line=1 "$work/fuzzer" -max_total_time="$seconds" \
    -max_len=16384 -timeout=60 -rss_limit_mb=6000 -artifact_prefix="$work/" "$work/corpus"
}

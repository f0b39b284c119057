load("//tools/bazel:rules.bzl", "fuzzer")

fuzzer(
    name = "model_fuzzer",
    deps = [
        "//kernels:self_check",
        "//kernels/cpu",
        "//kernels/reference",
        "//models/formats",
    ],
)

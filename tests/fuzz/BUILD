load("//tools/bazel:rules.bzl", "fuzzer")

fuzzer(
    name = "model_fuzzer",
    deps = [
        "//kernels/cpu",
        "//kernels/reference",
        "//models/formats",
    ],
)

fuzzer(
    name = "batch_fuzzer",
    deps = [
        "//kernels/cpu",
        "//kernels/cuda:cuda_on_host",
        "//models/batch",
        "//proto:api",
    ],
)

fuzzer(
    name = "http_fuzzer",
    deps = ["//server/http"],
)

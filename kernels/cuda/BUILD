load("//tools/bazel:rules.bzl", "cuda_library", "unit_test")

# What every build of the back end defines.
cc_library(
    name = "interface",
    hdrs = ["cuda.h"],
    visibility = ["//tools/bazel:may_use_server"],
    deps = ["//kernels:engine"],
)

cc_library(
    name = "left_out",
    srcs = ["left_out.cc"],
    visibility = ["//:__pkg__"],
    deps = [":interface"],
)

cuda_library(
    name = "cuda",
    exclude = [
        "*_test.cc",
        "left_out.cc",
    ],
    in_registers = [
        "explain.cu",
        "margins.cu",
    ],
    visibility = ["//tools/bazel:may_use_kernels"],
    deps = ["//kernels:engine"],
)

unit_test(
    name = "cuda_on_host_test",
    deps = [
        ":cuda_on_host",
        "//kernels/testing:engine_suite",
    ],
)

# Skips itself where there is no GPU. `./dev gpu-bundle` takes it to one.
unit_test(
    name = "gpu_test",
    tags = ["gpu"],
    deps = [
        ":cuda",
        "//kernels/testing:engine_suite",
    ],
)

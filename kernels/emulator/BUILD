load("//tools/bazel:rules.bzl", "library", "unit_test")

library(
    name = "emulator",
    testonly = True,
    visibility = ["//tools/bazel:may_use_kernels"],
    deps = [
        "//models/base",
        "@env//:cuda_headers",
    ],
    alwayslink = True,
)

unit_test(
    name = "emulator_test",
    deps = [":emulator"],
)

load("//tools/bazel:rules.bzl", "library", "unit_test")

package(default_visibility = ["//tools/bazel:may_use_server"])

library(
    name = "scheduler",
    deps = ["//kernels:engine"],
)

unit_test(
    name = "scheduler_test",
    srcs = glob(["*_test.cc"]),
    tags = ["threads"],
    deps = [
        ":scheduler",
        "//kernels/cpu",
        "//kernels/testing:models",
    ],
)

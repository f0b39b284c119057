load("//tools/bazel:rules.bzl", "library", "unit_test")

package(default_visibility = ["//tools/bazel:may_use_kernels"])

library(
    name = "reference",
    testonly = True,
    deps = ["//kernels:engine"],
)

unit_test(
    name = "reference_test",
    deps = [
        ":reference",
        "//kernels/testing:models",
    ],
)

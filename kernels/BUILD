load("//tools/bazel:rules.bzl", "library")

package(default_visibility = ["//tools/bazel:may_use_kernels"])

library(
    name = "engine",
    deps = [
        "//kernels/fit:counter",
        "//kernels/plan",
    ],
)

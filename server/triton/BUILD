load("//tools/bazel:rules.bzl", "library")

package(default_visibility = ["//tools/bazel:may_use_calls"])

library(
    name = "triton",
    deps = [
        "//proto:tensors",
        "//server/api",
    ],
)

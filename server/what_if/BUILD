load("//tools/bazel:rules.bzl", "library", "unit_test")

package(default_visibility = ["//tools/bazel:may_use_server"])

library(
    name = "what_if",
    deps = ["//server/scoring"],
)

unit_test(
    name = "what_if_test",
    deps = [
        ":what_if",
        "//kernels/testing:models",
    ],
)

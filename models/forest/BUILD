load("//tools/bazel:rules.bzl", "library", "unit_test")

package(default_visibility = ["//tools/bazel:may_use_models"])

library(
    name = "forest",
    deps = ["//models/base"],
)

unit_test(
    name = "forest_test",
    deps = [":forest"],
)

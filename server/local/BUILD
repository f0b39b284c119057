load("//tools/bazel:rules.bzl", "library", "unit_test")

package(default_visibility = ["//tools/bazel:may_use_calls"])

library(
    name = "local",
    deps = ["//server/calls"],
)

unit_test(
    name = "host_test",
    data = ["//models/demo"],
    tags = ["threads"],
    deps = [":local"],
)

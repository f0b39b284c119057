load("//tools/bazel:rules.bzl", "library", "unit_test")

package(default_visibility = ["//tools/bazel:may_use_calls"])

library(
    name = "repository",
    deps = ["//server/model"],
)

unit_test(
    name = "loader_test",
    tags = ["threads"],
    deps = [":repository"],
)

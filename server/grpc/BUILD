load("//tools/bazel:rules.bzl", "library")

package(default_visibility = ["//tools/bazel:may_use_calls"])

library(
    name = "grpc",
    deps = [
        "//server:memory_plan",
        "//server/api",
    ],
)

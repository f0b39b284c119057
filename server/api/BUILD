load("//tools/bazel:rules.bzl", "library")

package(default_visibility = ["//tools/bazel:may_use_calls"])

library(
    name = "api",
    deps = [
        "//server/calls",
        "//server/security",
    ],
)

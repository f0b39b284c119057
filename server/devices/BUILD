load("//tools/bazel:rules.bzl", "library")

package(default_visibility = ["//tools/bazel:may_use_server"])

library(
    name = "devices",
    deps = ["//server/scheduler"],
)

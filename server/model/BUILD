load("//tools/bazel:rules.bzl", "library")

package(default_visibility = ["//tools/bazel:may_use_calls"])

library(
    name = "model",
    deps = [
        "//proto:api",
        "//server/telemetry",
        "//server/what_if",
    ],
)

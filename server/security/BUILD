load("//tools/bazel:rules.bzl", "library")

package(default_visibility = ["//tools/bazel:may_use_calls"])

library(
    name = "security",
    deps = [
        "//server/telemetry",
        "@env//:crypto",
        "@env//:grpc",
        "@env//:ssl",
    ],
)

load("//tools/bazel:rules.bzl", "UNOPTIMISED", "library")

package(default_visibility = ["//tools/bazel:may_use_client"])

# CLI11 is slow to optimise, and runs once.
library(
    name = "command",
    copts = UNOPTIMISED,
    files = [
        "command",
        "environment",
    ],
    deps = [
        "//client/cpp:client",
        "//client/files",
        "//server:options",
        "@env//:cli11",
    ],
)

library(
    name = "cli",
    exclude = [
        "command",
        "environment",
    ],
    deps = [
        ":command",
        "//client/cpp:row_source",
        "@env//:indicators",
    ],
)

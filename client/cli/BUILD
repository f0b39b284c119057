load("//tools/bazel:rules.bzl", "UNOPTIMISED", "library")

package(default_visibility = ["//tools/bazel:may_use_client"])

PARSING = [
    "command",
    "environment",
    "*flags",
]

# CLI11 is slow to optimise, and runs once.
library(
    name = "command",
    copts = UNOPTIMISED,
    files = PARSING,
    deps = [
        "//client/cpp:client",
        "//client/files",
        "//server:options",
        "@env//:cli11",
    ],
)

library(
    name = "cli",
    exclude = PARSING,
    deps = [
        ":command",
        "//client/cpp:row_source",
        "//client/decisions",
        "@env//:indicators",
    ],
)

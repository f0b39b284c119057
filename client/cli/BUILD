load("//tools/bazel:rules.bzl", "UNOPTIMISED", "library")

package(default_visibility = ["//tools/bazel:may_use_client"])

PARSING = [
    "command",
    "environment",
    "help",
    "*flags",
]

library(
    name = "terminal_text",
    files = ["terminal_text"],
    deps = ["//models/base"],
)

# CLI11 is slow to optimise, and runs once.
library(
    name = "command",
    copts = UNOPTIMISED,
    files = PARSING,
    deps = [
        ":terminal_text",
        "//client/cpp:client",
        "//client/files",
        "//server:options",
        "@env//:cli11",
    ],
)

library(
    name = "cli",
    exclude = PARSING + ["terminal_text"],
    deps = [
        ":command",
        "//client/cpp:row_source",
        "//client/decisions",
        "@env//:indicators",
    ],
)

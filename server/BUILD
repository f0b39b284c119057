load("//tools/bazel:rules.bzl", "library")

package(default_visibility = ["//tools/bazel:may_use_calls"])

library(
    name = "options",
    files = ["options"],
    visibility = [
        "//client/cli:__pkg__",
        "//tools/bazel:may_use_server",
    ],
)

library(
    name = "server",
    files = ["server"],
    deps = ["//server/triton"],
)

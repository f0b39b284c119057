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
    name = "memory_plan",
    files = ["memory_plan"],
    deps = [
        ":options",
        "//models/base",
    ],
)

library(
    name = "server",
    files = [
        "housekeeping",
        "http_ports",
        "reporter",
        "server",
    ],
    deps = [
        "//kernels/cuda:interface",
        "//server/grpc",
        "//server/http",
    ],
)

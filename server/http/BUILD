load("//tools/bazel:rules.bzl", "library")

package(default_visibility = ["//tools/bazel:may_use_calls"])

# Boost's headers are heavy, so this one file has them all.
library(
    name = "listener",
    files = ["listener"],
    deps = [
        "//models/base",
        "@env//:boost",
    ],
)

library(
    name = "http",
    exclude = ["listener"],
    deps = [
        ":listener",
        "//client/files",
        "//proto:descriptors",
        "//server/triton",
        "@env//:rapidjson",
    ],
)

load("//tools/bazel:rules.bzl", "library")

package(default_visibility = ["//tools/bazel:may_use_client"])

library(
    name = "decisions",
    deps = [
        "//client/files",
        "//models/digest",
    ],
)

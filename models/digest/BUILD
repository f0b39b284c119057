load("//tools/bazel:rules.bzl", "library")

package(default_visibility = ["//visibility:public"])

library(
    name = "digest",
    deps = [
        "//models/base",
        "@env//:crypto",
    ],
)

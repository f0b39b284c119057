load("//tools/bazel:rules.bzl", "library")

library(
    name = "arrow",
    visibility = ["//:__pkg__"],
    deps = [
        "//client/columns",
        "@env//:arrow",
    ],
    alwayslink = True,
)

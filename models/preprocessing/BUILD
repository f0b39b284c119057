load("//tools/bazel:rules.bzl", "library")

package(default_visibility = ["//tools/bazel:may_use_models"])

library(
    name = "program",
    exclude = [
        "decoder",
        "fitted",
    ],
    deps = ["//models/batch:schema"],
)

library(
    name = "fitted",
    files = [
        "decoder",
        "fitted",
    ],
    deps = [
        ":program",
        "//models/batch",
        "//proto:bundle",
    ],
)

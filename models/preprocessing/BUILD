load("//tools/bazel:rules.bzl", "library", "unit_test")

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

unit_test(
    name = "interval_test",
    deps = [":program"],
)

load("//tools/bazel:rules.bzl", "library", "unit_test")

package(default_visibility = ["//tools/bazel:may_use_calls"])

library(
    name = "decisions",
    deps = [
        "//models/digest",
        "//server/model",
    ],
)

unit_test(
    name = "decision_log_test",
    tags = ["threads"],
    deps = [":decisions"],
)

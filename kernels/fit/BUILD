load("//tools/bazel:rules.bzl", "library")

package(default_visibility = ["//tools/bazel:may_use_kernels"])

library(
    name = "counter",
    files = ["counter"],
    deps = ["//models/batch:schema"],
)

library(
    name = "fitter",
    exclude = ["counter"],
    visibility = ["//tools/bazel:may_use_calls"],
    deps = [
        ":counter",
        "//kernels/plan",
        "//models/preprocessing:fitted",
        "//proto:api",
    ],
)

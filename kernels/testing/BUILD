load("//tools/bazel:rules.bzl", "UNOPTIMISED", "library")

package(default_visibility = ["//tools/bazel:may_use_kernels"])

library(
    name = "models",
    testonly = True,
    files = [
        "enumeration",
        "random_models",
    ],
    deps = [
        "//kernels/reference",
        "//models/base:testing",
    ],
)

library(
    name = "engine_suite",
    testonly = True,
    copts = UNOPTIMISED,
    files = ["*_suite"],
    deps = [
        ":models",
        "//kernels/cpu",
        "//models/preprocessing:fitted",
    ],
    alwayslink = True,
)

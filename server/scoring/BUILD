load("//tools/bazel:rules.bzl", "library", "unit_test")

package(default_visibility = ["//tools/bazel:may_use_server"])

library(
    name = "scoring",
    deps = [
        "//kernels/cpu",
        "//models/bundle",
        "//proto:quality",
        "//server/devices",
    ],
)

unit_test(
    name = "scorer_test",
    deps = [
        ":scoring",
        "//kernels/cuda:cuda_on_host",
    ],
)

load("//tools/bazel:rules.bzl", "library", "unit_test")

package(default_visibility = ["//tools/bazel:may_use_calls"])

# Free of gRPC, which ThreadSanitizer cannot see into.
library(
    name = "calls",
    deps = [
        "//kernels/fit:fitter",
        "//server:options",
        "//server/decisions",
        "//server/replies",
        "//server/repository",
    ],
)

unit_test(
    name = "calls_test",
    srcs = glob(["*_test.cc"]),
    data = ["//models/demo"],
    tags = ["threads"],
    deps = [":calls"],
)

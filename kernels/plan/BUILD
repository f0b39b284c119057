load("//tools/bazel:rules.bzl", "library", "unit_test")

package(default_visibility = ["//tools/bazel:may_use_kernels"])

library(
    name = "plan",
    deps = ["//models:model"],
)

unit_test(
    name = "quadrature_test",
    deps = [":plan"],
)

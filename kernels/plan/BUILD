load("//tools/bazel:rules.bzl", "unit_test")

package(default_visibility = ["//tools/bazel:may_use_kernels"])

# What the kernels of both back ends read.
cc_library(
    name = "layout",
    hdrs = [
        "bins.h",
        "fault.h",
        "shap_step.inc",
        "task.h",
        "trees.h",
    ],
    deps = [
        "//models/batch:cells",
        "//models/forest:rules",
    ],
)

cc_library(
    name = "quadrature",
    srcs = ["quadrature.cc"],
    hdrs = ["quadrature.h"],
)

cc_library(
    name = "plan",
    srcs = [
        "binner.cc",
        "plan.cc",
        "tree_compiler.cc",
        "tree_compiler.h",
    ],
    hdrs = [
        "binner.h",
        "plan.h",
    ],
    deps = [
        ":layout",
        ":quadrature",
        "//models:model",
    ],
)

unit_test(
    name = "quadrature_test",
    deps = [":quadrature"],
)

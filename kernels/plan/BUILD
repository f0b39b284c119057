load("//tools/bazel:rules.bzl", "unit_test")

package(default_visibility = ["//tools/bazel:may_use_kernels"])

# What the kernels of both back ends read.
cc_library(
    name = "layout",
    hdrs = [
        "bins.h",
        "fault.h",
        "hybrid_walk.h",
        "leaf_tables.h",
        "pair_steps.h",
        "pair_walk.inc",
        "shap_step.inc",
        "task.h",
        "trees.h",
        "unit.h",
    ],
    deps = [
        "//models/batch:cells",
        "//models/forest:rules",
        "//models/preprocessing:step",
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
        "background.cc",
        "binner.cc",
        "cost.cc",
        "ledger.cc",
        "levels.cc",
        "pair_plan.cc",
        "plan.cc",
        "sweeps.cc",
        "tree_compiler.cc",
        "tree_compiler.h",
    ],
    hdrs = [
        "background.h",
        "binner.h",
        "cost.h",
        "explainer.h",
        "ledger.h",
        "levels.h",
        "pair_plan.h",
        "plan.h",
        "sweeps.h",
    ],
    copts = select({
        "//tools/bazel:sanitized": [],
        "//conditions:default": ["-O3"],
    }),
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

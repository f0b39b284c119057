load("//tools/bazel:rules.bzl", "library", "unit_test")

package(default_visibility = ["//visibility:public"])

# What the kernels read.
WITHOUT_PROTOS = [
    "bytes",
    "cells",
    "cleaning",
    "column_writer",
    "dates",
    "loan",
    "rows",
    "rules",
    "schema",
]

library(
    name = "schema",
    files = WITHOUT_PROTOS,
    deps = ["//models/base"],
)

library(
    name = "batch",
    exclude = WITHOUT_PROTOS,
    deps = [
        ":schema",
        "//proto:batch",
    ],
)

unit_test(
    name = "bind_test",
    deps = [":batch"],
)

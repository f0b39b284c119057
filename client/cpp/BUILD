load("//tools/bazel:rules.bzl", "unit_test")

cc_library(
    name = "client",
    srcs = ["client.cc"],
    hdrs = ["client.h"],
    visibility = ["//tools/bazel:may_use_client"],
    deps = [
        "//models/base:status",
        "//models/batch:builder",
        "//proto:services",
    ],
)

cc_library(
    name = "row_source",
    srcs = [
        "row_source.cc",
        "sampler.cc",
    ],
    hdrs = [
        "row_source.h",
        "sampler.h",
    ],
    visibility = ["//tools/bazel:may_use_client"],
    deps = ["//models/batch:select"],
)

unit_test(
    name = "row_source_test",
    deps = [":row_source"],
)

load("//tools/bazel:rules.bzl", "unit_test")

package(default_visibility = ["//tools/bazel:may_use_models"])

cc_library(
    name = "rules",
    hdrs = [
        "link.h",
        "reading.h",
    ],
    deps = ["//models/base:host_device"],
)

cc_library(
    name = "forest",
    srcs = ["forest.cc"],
    hdrs = ["forest.h"],
    deps = [
        ":rules",
        "//models/base:status",
        "//models/base:text",
    ],
)

unit_test(
    name = "forest_test",
    deps = [":forest"],
)

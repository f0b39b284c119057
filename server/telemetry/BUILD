cc_library(
    name = "metrics",
    srcs = ["metrics.cc"],
    hdrs = ["metrics.h"],
    visibility = ["//tools/bazel:may_use_server"],
    deps = [
        "@env//:absl",
        "@env//:prometheus",
    ],
)

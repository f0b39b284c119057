cc_library(
    name = "bundle",
    srcs = ["bundle.cc"],
    hdrs = ["bundle.h"],
    visibility = ["//tools/bazel:may_read_models"],
    deps = [
        "//models/formats",
        "//models/preprocessing:fitted",
        "@env//:crypto",
    ],
)

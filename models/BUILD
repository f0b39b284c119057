cc_library(
    name = "model",
    hdrs = ["model.h"],
    visibility = ["//tools/bazel:may_use_models"],
    deps = [
        "//models/forest",
        "//models/preprocessing:program",
    ],
)

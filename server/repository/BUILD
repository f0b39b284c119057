cc_library(
    name = "repository",
    srcs = [
        "describe.cc",
        "describe.h",
        "faults.cc",
        "repository.cc",
        "served_model.cc",
    ],
    hdrs = [
        "faults.h",
        "repository.h",
        "served_model.h",
    ],
    visibility = ["//tools/bazel:may_use_server"],
    deps = [
        "//kernels:self_check",
        "//models/batch:bind",
        "//models/bundle",
        "//proto:api",
    ],
)

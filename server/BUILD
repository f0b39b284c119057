cc_library(
    name = "server",
    srcs = ["server.cc"],
    hdrs = ["server.h"],
    visibility = ["//tools/bazel:may_use_server"],
    deps = [
        "//kernels/cpu",
        "//server/rpc:services",
        "//server/scheduler:cpu_quota",
    ],
)

cc_library(
    name = "client",
    srcs = ["client.cc"],
    hdrs = ["client.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//models/base:status",
        "//models/batch:builder",
        "//proto:services",
    ],
)

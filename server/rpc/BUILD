load("//tools/bazel:rules.bzl", "unit_test")

package(default_visibility = ["//tools/bazel:may_use_server"])

# Free of gRPC, which ThreadSanitizer cannot see into.
cc_library(
    name = "calls",
    srcs = [
        "call.cc",
        "replies.cc",
        "room.cc",
        "sequences.cc",
        "sequences.h",
        "stream.cc",
    ],
    hdrs = [
        "call.h",
        "query.h",
        "replies.h",
        "room.h",
        "stream.h",
    ],
    deps = [
        "//models/batch:select",
        "//server/repository",
        "//server/scheduler",
        "//server/telemetry:metrics",
    ],
)

cc_library(
    name = "services",
    srcs = ["services.cc"],
    hdrs = ["services.h"],
    deps = [
        ":calls",
        "//proto:services",
    ],
)

unit_test(
    name = "stream_test",
    data = ["//models/demo"],
    tags = ["threads"],
    deps = [
        ":calls",
        "//kernels/cpu",
    ],
)

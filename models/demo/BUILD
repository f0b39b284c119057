filegroup(
    name = "demo",
    srcs = glob(["repository/**"]),
    visibility = ["//tools/bazel:may_use_server"],
)

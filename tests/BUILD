load("//tools/bazel:rules.bzl", "unit_test")

unit_test(
    name = "server_test",
    data = ["//models/demo"],
    deps = [
        "//client/cpp:client",
        "//kernels/cuda:cuda_on_host",
        "//server",
    ],
)

filegroup(
    name = "stored_bundles",
    srcs = glob(["compatibility/v1/**"]),
    visibility = ["//models:__subpackages__"],
)

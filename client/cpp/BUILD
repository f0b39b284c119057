load("//tools/bazel:rules.bzl", "library", "unit_test")

package_group(
    name = "clients",
    packages = [
        "-//server/...",
        "public",
    ],
)

library(
    name = "client",
    files = [
        "client",
        "connection",
        "load",
    ],
    visibility = [":clients"],
    deps = [
        "//models/batch",
        "//proto:api",
        "@env//:grpc",
    ],
)

library(
    name = "row_source",
    files = [
        "row_source",
        "sampler",
    ],
    visibility = ["//visibility:public"],
    deps = ["//models/batch"],
)

unit_test(
    name = "row_source_test",
    deps = [":row_source"],
)

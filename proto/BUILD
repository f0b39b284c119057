load("//tools/bazel:rules.bzl", "proto_messages", "proto_services")

package(default_visibility = ["//visibility:public"])

BATCH = "understory/v1/batch.proto"

SERVICES = [
    "understory/v1/inference.proto",
    "understory/v1/models.proto",
]

proto_messages(
    name = "batch",
    srcs = [BATCH],
)

proto_messages(
    name = "bundle",
    srcs = ["understory/v1/bundle.proto"],
    imports = [BATCH],
    deps = [":batch"],
)

proto_messages(
    name = "api",
    srcs = SERVICES,
    imports = [BATCH],
    deps = [":batch"],
)

proto_services(
    name = "services",
    srcs = SERVICES,
    imports = [BATCH],
    visibility = ["//tools/bazel:may_use_grpc"],
    deps = [":api"],
)

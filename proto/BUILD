load("@env//:paths.bzl", "PREFIX")
load("//tools/bazel:rules.bzl", "proto_messages")

package(default_visibility = ["//visibility:public"])

proto_messages(
    name = "batch",
    srcs = [
        "understory/v1/batch.proto",
        "understory/v1/errors.proto",
    ],
)

proto_messages(
    name = "bundle",
    srcs = [
        "understory/v1/bundle.proto",
        "understory/v1/explanation.proto",
        "understory/v1/preprocessing.proto",
        "understory/v1/what_if.proto",
    ],
    deps = [":batch"],
)

proto_messages(
    name = "api",
    srcs = [
        "understory/v1/decisions.proto",
        "understory/v1/inference.proto",
        "understory/v1/models.proto",
        "understory/v1/training.proto",
    ],
    visibility = ["//tools/bazel:may_use_requests"],
    deps = [
        ":bundle",
        ":quality",
    ],
)

proto_messages(
    name = "quality",
    srcs = ["understory/v1/quality.proto"],
)

# With their comments, for the OpenAPI document.
genrule(
    name = "descriptors_source",
    srcs = glob(["understory/v1/*.proto"]),
    outs = ["descriptors.cc"],
    cmd = PREFIX + """/bin/protoc -Iproto --include_imports --include_source_info -o $@.set $(SRCS)
        { echo 'extern const unsigned char kDescriptorSet[] = {'; od -An -vtu1 $@.set | sed 's/[0-9]\\+/&,/g'
          echo '}; extern const int kDescriptorSetBytes = sizeof(kDescriptorSet);'; } > $@""",
)

cc_library(
    name = "descriptors",
    srcs = ["descriptors.cc"],
)

# The Open Inference Protocol.
proto_messages(
    name = "model_config",
    srcs = ["inference/model_config.proto"],
)

proto_messages(
    name = "tensors",
    srcs = ["inference/service.proto"],
    visibility = ["//tools/bazel:may_use_requests"],
    deps = [":model_config"],
)

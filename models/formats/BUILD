load("//tools/bazel:rules.bzl", "library", "unit_test")

package(default_visibility = ["//tools/bazel:may_read_models"])

library(
    name = "formats",
    deps = [
        "//models:model",
        "@env//:nlohmann_json",
        "@env//:rapidjson",
    ],
)

unit_test(
    name = "read_model_test",
    data = ["//tests:stored_bundles"],
    deps = [":formats"],
)

load("//tools/bazel:rules.bzl", "library", "unit_test")

package(default_visibility = ["//tools/bazel:may_read_models"])

library(
    name = "bundle",
    deps = [
        "//models/digest",
        "//models/formats",
        "//models/preprocessing:fitted",
        "//proto:model_config",
        "@env//:rapidjson",
        "@env//:yaml",
    ],
)

unit_test(
    name = "bundle_test",
    data = ["//tests:stored_bundles"],
    deps = [":bundle"],
)

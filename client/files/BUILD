load("//tools/bazel:rules.bzl", "library", "unit_test")

package(default_visibility = ["//tools/bazel:may_use_client"])

library(
    name = "files",
    deps = [
        "//client/columns",
        "//models/batch",
        "//proto:api",
        "@env//:rapidjson",
        "@env//:zlib",
    ],
)

unit_test(
    name = "row_files_test",
    deps = [":files"],
)

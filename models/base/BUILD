load("//tools/bazel:rules.bzl", "library", "unit_test")

package(default_visibility = ["//visibility:public"])

library(
    name = "base",
    exclude = [
        "testing",
        "scratch_folder",
    ],
    deps = [
        "@env//:absl",
        "@env//:fast_float",
        "@env//:protobuf",
    ],
)

library(
    name = "testing",
    testonly = True,
    files = [
        "scratch_folder",
        "testing",
    ],
    deps = [
        ":base",
        "@env//:gtest",
    ],
)

unit_test(
    name = "text_test",
    deps = [":base"],
)

unit_test(
    name = "rounded_math_test",
    deps = [":base"],
)

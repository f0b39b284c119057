load("//tools/bazel:rules.bzl", "cuda_library", "library", "unit_test")

library(
    name = "emulator",
    testonly = True,
    files = ["emulator"],
    visibility = ["//tools/bazel:may_use_kernels"],
    deps = [
        "//models/base",
        "@env//:cuda_headers",
    ],
)

# What every build of the back end defines.
cc_library(
    name = "interface",
    hdrs = ["cuda.h"],
    visibility = ["//tools/bazel:may_use_server"],
    deps = ["//kernels:engine"],
)

cc_library(
    name = "left_out",
    srcs = ["left_out.cc"],
    visibility = ["//:__pkg__"],
    deps = [":interface"],
)

cuda_library(
    name = "cuda",
    exclude = [
        "*_test.cc",
        "emulator.*",
        "left_out.cc",
    ],
    host_deps = [":emulator"],
    in_registers = ["score.cu"],
    visibility = ["//tools/bazel:may_use_kernels"],
    deps = ["//kernels:engine"],
)

unit_test(
    name = "cuda_on_host_test",
    deps = [
        ":cuda_on_host",
        "//kernels/testing:engine_suite",
    ],
)

unit_test(
    name = "with_thrust_test",
    local_defines = ["THRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP"],
    deps = [":cuda_on_host"],
)

# Skips itself where there is no GPU. `./dev gpu-bundle` takes it to one.
unit_test(
    name = "gpu_test",
    tags = ["gpu"],
    deps = [
        ":cuda",
        "//kernels/testing:engine_suite",
    ],
)

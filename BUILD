load("//tools/bazel:rules.bzl", "build_info")

exports_files([
    ".clang-tidy",
    "deploy/package/isolate.py",
    "tools/dev/archive.sh",
])

build_info(name = "build_info_source")

cc_library(
    name = "build_info",
    srcs = [":build_info_source"],
    hdrs = ["build_info.h"],
)

cc_library(
    name = "main",
    srcs = ["main.cc"],
    deps = [
        ":build_info",
        "//client/cli",
        "//kernels/cuda:interface",
        "//server",
    ],
    alwayslink = True,
)

config_setting(
    name = "without_cuda",
    define_values = {"cuda_architectures": "none"},
)

# The program loads this from its own folder, and only to read or write Parquet or Arrow.
cc_binary(
    name = "understory_arrow.so",
    linkshared = True,
    deps = ["//client/arrow"],
)

cc_binary(
    name = "understory",
    data = [":understory_arrow.so"],
    deps = [":main"] + select({
        ":without_cuda": ["//kernels/cuda:left_out"],
        "//conditions:default": ["//kernels/cuda"],
    }),
)

# The same program with the CUDA emulator, so that tests can pass --device cuda.
cc_binary(
    name = "understory_cuda_on_host",
    testonly = True,
    deps = [
        ":main",
        "//kernels/cuda:cuda_on_host",
    ],
)

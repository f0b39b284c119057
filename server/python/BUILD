load("//tools/bazel:rules.bzl", "library")
load(":python_module.bzl", "python_module")

library(
    name = "module",
    deps = [
        "//client/files",
        "//kernels/cuda:interface",
        "//server/local",
        "@env//:python",
    ],
    alwayslink = True,
)

python_module(
    name = "python",
    folder = "",
    deps = [
        ":module",
        "//kernels/cuda",
    ],
)

# With the emulator, so that tests can pass device="cuda".
python_module(
    name = "python_cuda_on_host",
    testonly = True,
    folder = "cuda_on_host/",
    exports = "exports_on_host.map",
    deps = [
        ":module",
        "//kernels/cuda:cuda_on_host",
    ],
)

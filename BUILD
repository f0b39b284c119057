exports_files([".clang-tidy"])

cc_binary(
    name = "understory",
    srcs = ["main.cc"],
    deps = [
        "//client/cli",
        "//kernels/cuda",
        "//server",
    ],
)

# The same program with the CUDA back end's host build, so that tests can pass --device cuda.
cc_binary(
    name = "understory_cuda_on_host",
    testonly = True,
    srcs = ["main.cc"],
    deps = [
        "//client/cli",
        "//kernels/cuda:cuda_on_host",
        "//server",
    ],
)

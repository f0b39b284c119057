cc_library(
    name = "engine_timer",
    srcs = [
        "measure.h",
        "time_engine.cc",
    ],
    deps = [
        "//kernels/cpu",
        "//kernels/cuda:interface",
        "//models/bundle",
    ],
    alwayslink = True,
)

cc_binary(
    name = "time_engine",
    deps = [
        ":engine_timer",
        "//kernels/cuda",
    ],
)

# For the test of tests/gpu/check.py.
cc_binary(
    name = "time_engine_cuda_on_host",
    testonly = True,
    deps = [
        ":engine_timer",
        "//kernels/cuda:cuda_on_host",
    ],
)

cc_binary(
    name = "time_reading",
    srcs = ["time_reading.cc"],
    deps = [
        "//client/files",
        "//kernels/cpu",
        "//server/model",
    ],
)

cc_binary(
    name = "time_training",
    srcs = [
        "measure.h",
        "time_training.cc",
    ],
    deps = ["//server/calls"],
)

cc_binary(
    name = "count_kernels",
    testonly = True,
    srcs = ["count_kernels.cc"],
    deps = [
        "//kernels/cuda:cuda_on_host",
        "//models/bundle",
    ],
)

cc_binary(
    name = "time_http",
    srcs = [
        "measure.h",
        "time_http.cc",
    ],
    deps = ["@env//:absl"],
)

cc_binary(
    name = "time_engine",
    srcs = [
        "measure.h",
        "time_engine.cc",
    ],
    deps = [
        "//kernels/cpu",
        "//kernels/cuda",
        "//models/bundle",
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

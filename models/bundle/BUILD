cc_library(
    name = "bundle",
    srcs = [
        "bundle.cc",
        "bundle_files.cc",
        "bundle_files.h",
        "fil_config.cc",
        "output_stage.cc",
        "unknown_keys.cc",
    ],
    hdrs = [
        "bundle.h",
        "fil_config.h",
        "output_stage.h",
        "unknown_keys.h",
        "versioned_json.h",
    ],
    visibility = ["//tools/bazel:may_read_models"],
    deps = [
        "//models/base:files",
        "//models/formats",
        "//models/preprocessing:fitted",
        "//proto:model_config",
        "@env//:crypto",
    ],
)

cc_library(
    name = "json",
    srcs = [
        "json.cc",
        "json_parser.cc",
    ],
    hdrs = [
        "json.h",
        "json_parser.h",
    ],
    deps = [
        "//models/base:status",
        "//models/base:text",
        "@env//:fast_float",
        "@env//:nlohmann_json",
        "@env//:rapidjson",
    ],
)

cc_library(
    name = "formats",
    srcs = [
        "catboost.cc",
        "catboost_features.cc",
        "catboost_features.h",
        "lightgbm.cc",
        "lightgbm_categories.cc",
        "lightgbm_categories.h",
        "lightgbm_text.cc",
        "lightgbm_text.h",
        "read_model.cc",
        "readers.h",
        "treelite.cc",
        "xgboost.cc",
        "xgboost_tree.cc",
        "xgboost_tree.h",
    ],
    hdrs = ["read_model.h"],
    visibility = ["//tools/bazel:may_read_models"],
    deps = [
        ":json",
        "//models:model",
    ],
)

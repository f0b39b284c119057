cc_library(
    name = "command",
    srcs = ["command.cc"],
    hdrs = ["command.h"],
    deps = [
        "//client/files",
        "@env//:cli11",
    ],
)

cc_library(
    name = "cli",
    srcs = [
        "answers.cc",
        "answers.h",
        "data_printers.cc",
        "describe.cc",
        "printer.h",
        "progress.cc",
        "progress.h",
        "run.cc",
        "table_printers.cc",
        "terminal_text.cc",
        "terminal_text.h",
    ],
    hdrs = ["run.h"],
    visibility = ["//tools/bazel:may_use_client"],
    deps = [
        ":command",
        "//client/cpp:client",
        "//client/cpp:row_source",
        "//client/files",
        "@env//:indicators",
    ],
)

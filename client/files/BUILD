cc_library(
    name = "files",
    srcs = [
        "batch_writer.cc",
        "cell_text.cc",
        "csv_record.cc",
        "csv_record.h",
        "json_reader.cc",
        "libsvm_reader.cc",
        "row_files.cc",
        "table_layout.cc",
        "table_layout.h",
        "table_reader.cc",
        "text_input.cc",
    ],
    hdrs = [
        "batch_writer.h",
        "cell_text.h",
        "row_files.h",
        "row_readers.h",
        "text_input.h",
    ],
    visibility = ["//tools/bazel:may_use_client"],
    deps = [
        ":options",
        "//models/batch:builder",
        "//models/batch:wire",
        "//proto:api",
        "@env//:rapidjson",
        "@env//:zlib",
    ],
)

cc_library(
    name = "options",
    hdrs = ["options.h"],
    visibility = ["//tools/bazel:may_use_client"],
)

load("//tools/bazel:rules.bzl", "library")

package(default_visibility = ["//tools/bazel:may_use_calls"])

# Boost's headers are heavy, so this library alone has them. Its sources are not joined, since GCC
# would then warn about the linkage of the coroutines' frames.
library(
    name = "listener",
    apart = ["connection.cc"],
    files = [
        "connection",
        "listener",
    ],
    deps = [
        "//models/base",
        "@env//:boost",
    ],
)

genrule(
    name = "page_files",
    srcs = glob(["page/*"]),
    outs = ["page_files.inc"],
    cmd = """for file in $(SRCS); do
        printf '{"%s", R"page_file(' $$(basename $$file); cat $$file; echo ')page_file"},'
        done > $@""",
)

library(
    name = "http",
    exclude = [
        "connection",
        "listener",
    ],
    textual_hdrs = [":page_files"],
    deps = [
        ":listener",
        "//client/files",
        "//proto:descriptors",
        "//server/triton",
        "@env//:rapidjson",
    ],
)

load("//tools/bazel:rules.bzl", "library")

package(default_visibility = ["//tools/bazel:may_use_client"])

# What the program shares with understory_arrow.so. It must not use our messages, which a process
# can hold only once.
library(
    name = "columns",
    linkopts = ["-ldl"],
    deps = ["//models/base"],
)

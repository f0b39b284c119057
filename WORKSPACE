workspace(name = "understory")

load("//tools/bazel:environment.bzl", "conda_environment")

# Compilers and libraries come from environment.yml; Bazel itself downloads nothing.
conda_environment(name = "env")

local_repository(
    name = "rules_cc",
    path = "tools/bazel/offline/rules_cc",
)

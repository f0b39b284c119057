load("//tools/bazel:rules.bzl", "library", "unit_test")

# AVX-512, AVX2 and SSE2 on x86-64, and NEON on Arm. The others would add build time and no speed,
# and SVE's vectors cannot be members of a class.
UNUSED_TARGETS = [
    "HWY_ALL_SVE",
    "HWY_AVX10_2",
    "HWY_AVX3_DL",
    "HWY_AVX3_SPR",
    "HWY_AVX3_ZEN4",
    "HWY_NEON_BF16",
    "HWY_SSE4",
    "HWY_SSSE3",
]

library(
    name = "cpu",
    apart = ["vectorised.cc"],  # Highway includes it again for each instruction set.
    local_defines = ["HWY_DISABLED_TARGETS=(%s)" % "|".join(UNUSED_TARGETS)],
    visibility = ["//tools/bazel:may_use_kernels"],
    deps = [
        "//kernels:engine",
        "@env//:highway",
    ],
)

unit_test(
    name = "cpu_test",
    deps = [
        ":cpu",
        "//kernels/testing:engine_suite",
    ],
)

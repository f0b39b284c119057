"""Bazel's built-in C++ rules, under the names its own toolchain files load."""

# buildifier: disable=native-cc-library
cc_library = native.cc_library

# buildifier: disable=native-cc-toolchain
cc_toolchain = native.cc_toolchain

# buildifier: disable=native-cc-toolchain-suite
cc_toolchain_suite = native.cc_toolchain_suite

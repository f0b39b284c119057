load(":clang_tidy.bzl", "precompiled_headers")

# Who may use the libraries that would break a layer. See docs/maintainers/architecture.md.

package_group(
    name = "may_use_grpc",
    packages = [
        "//",
        "//client/...",
        "//server",
        "//server/grpc",
        "//server/security",
        "//tests/...",
    ],
)

# Who may use the requests and replies, or anything that does. The scorer and its devices may not.
package_group(
    name = "may_use_requests",
    includes = [":may_use_calls"],
    packages = [
        "//client/...",
        "//kernels/fit",
    ],
)

package_group(
    name = "may_use_accelerators",
    packages = ["//kernels/..."],
)

# Who may use each layer.

package_group(
    name = "may_use_server",
    packages = [
        "//",
        "//server/...",
        "//tests/...",
    ],
)

package_group(
    name = "may_use_calls",
    packages = [
        "-//server/devices",
        "-//server/scheduler",
        "-//server/scoring",
        "-//server/telemetry",
        "-//server/what_if",
        "//",
        "//server/...",
        "//tests/...",
    ],
)

package_group(
    name = "may_use_kernels",
    includes = [":may_use_server"],
    packages = ["//kernels/..."],
)

package_group(
    name = "may_use_models",
    includes = [":may_use_kernels"],
    packages = ["//models/..."],
)

package_group(
    name = "may_read_models",
    includes = [":may_use_server"],
    packages = ["//models/..."],
)

package_group(
    name = "may_use_client",
    packages = [
        "//",
        "//client/...",
        "//server/http",
        "//server/python",
        "//tests/...",
    ],
)

exports_files(["tidy/curand_mtgp32_kernel.h"])

precompiled_headers(
    name = "common_headers",
    headers = [
        "absl/container/flat_hash_map.h",
        "absl/container/inlined_vector.h",
        "absl/functional/any_invocable.h",
        "absl/status/statusor.h",
        "absl/strings/str_cat.h",
        "absl/strings/str_format.h",
        "absl/strings/str_join.h",
        "absl/strings/str_split.h",
        "algorithm",
        "chrono",
        "cmath",
        "filesystem",
        "functional",
        "google/protobuf/generated_message_reflection.h",
        "google/protobuf/generated_message_tctable_impl.h",
        "google/protobuf/map_field.h",
        "google/protobuf/struct.pb.h",
        "map",
        "memory",
        "mutex",
        "numeric",
        "ranges",
        "set",
        "span",
        "thread",
        "vector",
    ],
)

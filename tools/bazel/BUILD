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

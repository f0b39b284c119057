"""Exposes the conda environment as @env: one target a library, holding only that library's headers."""

_CUDA = "targets/x86_64-linux"
_GRPC = "@//tools/bazel:may_use_grpc"
_ACCELERATORS = "@//tools/bazel:may_use_accelerators"

def _library(headers, packages = [], links = [], deps = [], visibility = "//visibility:public"):
    return struct(headers = headers, packages = packages, links = links, deps = deps, visibility = visibility)

_LIBRARIES = {
    "absl": _library(["absl"], packages = [
        "absl_flat_hash_map",
        "absl_flat_hash_set",
        "absl_log",
        "absl_log_initialize",
        "absl_statusor",
        "absl_str_format",
        "absl_time",
    ]),
    "arrow": _library(["arrow", "parquet"], links = ["-lparquet", "-larrow"], visibility = "@//client/arrow:__pkg__"),
    "boost": _library(["boost"], deps = ["ssl"], visibility = "@//server/http:__pkg__"),
    "cli11": _library(["CLI"]),
    "crypto": _library(["openssl"], links = ["-lcrypto"]),
    "fast_float": _library(["fast_float"]),
    "grpc": _library(
        ["grpc", "grpcpp"],
        packages = ["grpc++"],
        links = ["-lgrpc++_reflection"],
        deps = ["protobuf"],
        visibility = _GRPC,
    ),
    "gtest": _library(["gtest", "gmock"], links = ["-lgmock_main", "-lgmock", "-lgtest"]),
    "highway": _library(["hwy"], links = ["-lhwy_contrib", "-lhwy"], visibility = _ACCELERATORS),
    "indicators": _library(["indicators"]),
    "nlohmann_json": _library(["nlohmann"]),
    "prometheus": _library(["prometheus"], links = ["-lprometheus-cpp-core"]),
    "protobuf": _library(["google", "utf8_range.h", "utf8_validity.h"], packages = ["protobuf"], deps = ["absl"]),
    "python": _library(["python3.12"]),
    "rapidjson": _library(["rapidjson"]),
    "ssl": _library([], links = ["-lssl"], deps = ["crypto"]),
    "yaml": _library(["yaml-cpp"], links = ["-lyaml-cpp"]),
    "zlib": _library(["zlib.h", "zconf.h"], links = ["-lz"]),
}

_CC_LIBRARY = """
cc_library(
    name = "{name}",
    hdrs = glob(["include/{name}/**"], allow_empty = True),
    includes = {includes},
    linkopts = {linkopts},
    deps = {deps},
    visibility = ["{visibility}"],
)
"""

def _link_flags(ctx, prefix, packages):
    if not packages:
        return []
    result = ctx.execute(
        [prefix + "/bin/pkg-config", "--libs-only-l"] + packages,
        environment = {"PKG_CONFIG_PATH": prefix + "/lib/pkgconfig"},
    )
    if result.return_code != 0:
        fail(result.stderr)
    return {flag: None for flag in result.stdout.strip().split(" ") if flag}.keys()

def _conda_environment(ctx):
    prefix = ctx.getenv("UNDERSTORY_ENV")
    if not prefix:
        fail("the toolchain is not set up; run Bazel as ./dev bazel")
    search = ["-L%s/lib" % prefix, "-Wl,-rpath,%s/lib" % prefix, "-Wl,--as-needed"]
    build = ""
    for name, library in _LIBRARIES.items():
        for header in library.headers:
            ctx.symlink("%s/include/%s" % (prefix, header), "include/%s/%s" % (name, header))
        build += _CC_LIBRARY.format(
            name = name,
            includes = ["include/" + name],
            linkopts = search + library.links + _link_flags(ctx, prefix, library.packages),
            deps = library.deps,
            visibility = library.visibility,
        )

    ctx.symlink("%s/%s/include" % (prefix, _CUDA), "include/cuda_headers")
    build += _CC_LIBRARY.format(
        name = "cuda_headers",
        includes = ["include/cuda_headers", "include/cuda_headers/cccl"],
        linkopts = [],
        deps = [],
        visibility = _ACCELERATORS,
    )
    build += _CC_LIBRARY.format(
        name = "cuda_runtime",
        includes = [],
        linkopts = ["%s/%s/lib/libcudart_static.a" % (prefix, _CUDA), "-ldl", "-lrt", "-pthread"],
        deps = [],
        visibility = _ACCELERATORS,
    )
    ctx.file("BUILD", build)

    # The folder is named after environment.yml's digest, so these paths key Bazel's caches on it.
    ctx.file("paths.bzl", 'PREFIX = "%s"\nCXX = PREFIX + "/bin/x86_64-conda-linux-gnu-g++"\n' % prefix)

conda_environment = repository_rule(implementation = _conda_environment)

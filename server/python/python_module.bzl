"""Builds the native module as a package that Python can import, laid out as in the wheel."""

load("@env//:paths.bzl", "CXX", "PREFIX")

def _package(ctx):
    folder = ctx.actions.declare_directory(ctx.attr.folder + "understory_engine")
    inputs = [ctx.file.module, ctx.file._archive, ctx.file._isolate]
    ctx.actions.run_shell(
        command = 'set -e; source "$3"; gather "$1" "$2"; python "$4" "$1"',
        arguments = [file.path for file in [folder] + inputs],
        inputs = inputs,
        outputs = [folder],
        env = {
            "NM": CXX.removesuffix("g++") + "nm",
            "PATH": PREFIX + "/bin:/usr/bin:/bin",
            "STRIP": CXX.removesuffix("g++") + "strip",
            "UNDERSTORY_ENV": PREFIX,
        },
    )
    return [DefaultInfo(files = depset([folder]))]

_package_rule = rule(
    implementation = _package,
    attrs = {
        "folder": attr.string(),
        "module": attr.label(allow_single_file = True),
        "_archive": attr.label(allow_single_file = True, default = "//:tools/dev/archive.sh"),
        "_isolate": attr.label(allow_single_file = True, default = "//:deploy/package/isolate.py"),
    },
)

def python_module(name, folder, deps, exports = "exports.map", **kwargs):
    """Links FOLDER/native.abi3.so, and puts it in FOLDER/understory_engine with its libraries."""
    native.cc_binary(
        name = folder + "native.abi3.so",
        additional_linker_inputs = [exports],
        linkopts = ["-Wl,--version-script=$(location %s)" % exports],
        linkshared = True,
        deps = deps,
        **kwargs
    )
    _package_rule(name = name, folder = folder, module = folder + "native.abi3.so", **kwargs)

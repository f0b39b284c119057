"""Runs clang-tidy on each source file as a Bazel action, so that unchanged files are not checked again."""

load("@env//:paths.bzl", "PREFIX")
load(":rules.bzl", "include_flags")

def _clang_tidy(target, ctx):
    if CcInfo not in target:
        return []
    context = target[CcInfo].compilation_context
    flags = include_flags(context) + ["-D" + define for define in ctx.rule.attr.local_defines] + [
        "-std=c++20",
        "-DNDEBUG",
        "--target=x86_64-conda-linux-gnu",
        "--gcc-toolchain=" + PREFIX,
        "--sysroot=%s/x86_64-conda-linux-gnu/sysroot" % PREFIX,
    ]
    stamps = []
    for source in ctx.rule.files.srcs:
        # A generated .cu.cc file includes one of our .cu files.
        if not (source.is_source and source.extension == "cc" or source.path.endswith(".cu.cc")):
            continue
        stamp = ctx.actions.declare_file("%s.%s.tidy" % (ctx.label.name, source.basename))
        ctx.actions.run_shell(
            command = '"${@:2}" && touch "$1"',
            arguments = [
                stamp.path,
                PREFIX + "/bin/clang-tidy",
                "--quiet",
                "--config-file=" + ctx.file._config.path,
                source.path,
                "--",
            ] + flags,
            inputs = depset([source, ctx.file._config], transitive = [context.headers]),
            outputs = [stamp],
            mnemonic = "ClangTidy",
            progress_message = "Linting " + source.short_path,
        )
        stamps.append(stamp)
    return [OutputGroupInfo(clang_tidy = depset(stamps))]

clang_tidy = aspect(
    implementation = _clang_tidy,
    attrs = {"_config": attr.label(default = "//:.clang-tidy", allow_single_file = True)},
)

"""Runs clang-tidy on each translation unit as a Bazel action, so that unchanged ones are not checked again."""

load("@env//:paths.bzl", "PREFIX")
load(":rules.bzl", "include_flags", "merged_context")

_CUDA = PREFIX + "/targets/x86_64-linux"

# clang-tidy ignores #line, so this turns its places in a joined file back into those of the sources.
_RUN = """
"${@:3}" > "$1" 2>&1 && exit
awk -F: -v OFS=: -v joined="$2" '
  NR == FNR { if (split($0, word, "\\"") == 3 && /^#line/) { file = word[2]; start = FNR }
              place[FNR] = (file ? file : joined) ":" FNR - start; next }
  index($1, joined) { $2 = place[$2]; sub(/^[^:]*:/, "") } 1' "$2" "$1"
exit 1
"""

_FLAGS = [
    "-std=c++20",
    "-DNDEBUG",
    "-Wthread-safety",
    "--target=x86_64-conda-linux-gnu",
    "--gcc-toolchain=" + PREFIX,
    "--sysroot=%s/x86_64-conda-linux-gnu/sysroot" % PREFIX,
]

def precompiled_headers(name, headers):
    """Parses once the libraries' headers that most sources include, which saves a third of the time."""
    native.genrule(
        name = name,
        outs = [name + ".pch"],
        cmd = "printf '#include <%%s>\\n' %s | %s/bin/clang-22 %s -isystem %s/include -fpch-instantiate-templates -xc++-header - -o $@" %
              (" ".join(headers), PREFIX, " ".join(_FLAGS), PREFIX),
        tags = ["manual"],
    )

def _clang_tidy(target, ctx):
    if ctx.rule.kind == "_nvcc":
        context = merged_context(ctx.rule.attr.deps)
        sources, headers = ctx.rule.files.src, ctx.rule.files.hdrs + [ctx.file._stub]
        flags = ["-xcuda", "--cuda-host-only", "-nocudalib", "-Wno-unknown-cuda-version", "-I.", "-I" + ctx.file._stub.dirname]
        flags += ["--cuda-path=" + _CUDA, "-isystem", _CUDA + "/include/cccl"]
    elif CcInfo in target and "no-lint" not in ctx.rule.attr.tags:
        context = target[CcInfo].compilation_context
        sources, headers = ctx.rule.files.srcs, [ctx.file._precompiled]
        flags = ["-include-pch", ctx.file._precompiled.path] + ["-D" + define for define in ctx.rule.attr.local_defines]
    else:
        return []
    flags += include_flags(context) + _FLAGS
    stamps = []
    for source in sources:
        if not (source.is_source and source.extension in ("cc", "cu") or source.path.endswith(".joined.cc")):
            continue
        stamp = ctx.actions.declare_file("%s.%s.tidy" % (ctx.label.name, source.basename))
        ctx.actions.run_shell(
            command = _RUN,
            arguments = [
                stamp.path,
                source.path,
                PREFIX + "/bin/clang-tidy",
                "--quiet",
                "--config-file=" + ctx.file._config.path,
                source.path,
                "--",
            ] + flags,
            inputs = depset([source, ctx.file._config] + headers, transitive = [context.headers]),
            outputs = [stamp],
            mnemonic = "ClangTidy",
            progress_message = "Linting " + source.short_path,
        )
        stamps.append(stamp)
    return [OutputGroupInfo(clang_tidy = depset(stamps))]

clang_tidy = aspect(
    implementation = _clang_tidy,
    attrs = {
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
        "_precompiled": attr.label(default = ":common_headers", allow_single_file = True),
        "_stub": attr.label(default = ":tidy/curand_mtgp32_kernel.h", allow_single_file = True),
    },
)

"""The project's own build rules: libraries, unit tests, generated protocol code and CUDA."""

load("@env//:paths.bzl", "CXX", "PREFIX")

UNOPTIMISED = ["-O0", "-U_FORTIFY_SOURCE"]

def _joined(name, srcs):
    """Concatenates sources into one translation unit, so that their headers are parsed once.

    Args:
      name: The target that they belong to.
      srcs: Its sources, of which no two may define the same private name.
    Returns:
      A list of the one file.
    """
    if len(srcs) < 2:
        return srcs
    native.genrule(
        name = name + "_joined",
        srcs = srcs,
        outs = [name + ".joined.cc"],
        # The #undef tells clang-tidy that the includes after it are no duplicates.
        cmd = """awk 'FNR == 1 { print "#undef NEXT_FILE\\n#line 1 \\"" FILENAME "\\"" } 1' $(SRCS) > $@""",
        visibility = ["//visibility:private"],
    )
    return [name + ".joined.cc"]

def library(name, files = ["*"], exclude = [], apart = [], **kwargs):
    """A C++ library whose sources are compiled as one unit.

    Args:
      name: The target's name.
      files: Patterns for its sources and headers, without suffixes. Tests are always left out.
      exclude: Patterns for those that belong to the folder's other libraries.
      apart: Sources that are compiled alone.
      **kwargs: As for cc_library.
    """
    others = [pattern + ".*" for pattern in exclude + ["*_test"]]
    found = native.glob([pattern + ".*" for pattern in files], others, allow_empty = False)
    native.cc_library(
        name = name,
        srcs = apart + _joined(name, [file for file in found if file.endswith(".cc") and file not in apart]),
        hdrs = [file for file in found if file.endswith((".h", ".inc"))],
        **kwargs
    )

def unit_test(name, deps, srcs = None, **kwargs):
    """A GoogleTest binary, by default from NAME.cc. Its own code is not worth optimising."""
    native.cc_test(
        name = name,
        srcs = _joined(name, srcs or [name + ".cc"]),
        size = "small",
        copts = UNOPTIMISED,
        deps = deps + ["//models/base:testing"],
        **kwargs
    )

def fuzzer(name, deps):
    """A libFuzzer target from NAME.cc. Every build compiles and lints it; --config=fuzz links it."""
    library(name + "_code", [name], testonly = True, deps = deps, alwayslink = True)
    native.cc_binary(name = name, testonly = True, tags = ["manual"], deps = [name + "_code"])

def proto_messages(name, srcs, deps = [], **kwargs):
    """The C++ messages of the given .proto files."""
    outs = [src.removesuffix(".proto") + end for src in srcs for end in (".pb.h", ".pb.cc")]
    native.genrule(
        name = name + "_generated",
        srcs = native.glob(["**/*.proto"]),
        outs = outs,
        cmd = " ".join([PREFIX + "/bin/protoc -Iproto -I%s/include --cpp_out=$(RULEDIR)" % PREFIX] + srcs),
    )
    native.cc_library(
        name = name,
        srcs = outs[1::2],
        hdrs = outs[0::2],
        includes = ["."],
        deps = deps + ["@env//:protobuf"],
        **kwargs
    )

def include_flags(context):
    """The flags with which another compiler finds a C++ compilation context's headers."""
    return (
        ["-I" + folder for folder in context.quote_includes.to_list() + context.includes.to_list()] +
        [word for folder in context.system_includes.to_list() for word in ("-isystem", folder)] +
        ["-D" + define for define in context.defines.to_list()]
    )

def merged_context(deps):
    """The headers and flags of some C++ libraries together."""
    return cc_common.merge_compilation_contexts(
        compilation_contexts = [dep[CcInfo].compilation_context for dep in deps],
    )

def _architectures(ctx):
    return ctx.var.get("cuda_architectures", "90").split(",")

def _build_info(ctx):
    output = ctx.actions.declare_file(ctx.label.name + ".cc")
    ctx.actions.run_shell(
        command = """printf "$3" "$(sed -n 's/^STABLE_COMMIT //p' "$1")" "$4" > "$2" """,
        arguments = [
            ctx.info_file.path,
            output.path,
            '#include "build_info.h"\n' +
            'const char understory::kCommit[] = "%s";\n' +
            'const char understory::kCudaArchitectures[] = "%s";\n',
            ", ".join([name[:-1] + "." + name[-1] if name.isdigit() else name for name in _architectures(ctx)]),
        ],
        inputs = [ctx.info_file],
        outputs = [output],
    )
    return [DefaultInfo(files = depset([output]))]

build_info = rule(implementation = _build_info, doc = "Defines what //:build_info.h declares.")

def _nvcc_object(ctx):
    context = merged_context(ctx.attr.deps)
    output = ctx.actions.declare_file(ctx.label.name + ".pic.o")
    ptx = ctx.actions.declare_file(ctx.label.name + ".ptx")

    # One PTX, for the oldest card, is assembled for every architecture. That is quick, and it means
    # that the emulator tests what each card runs.
    codes = ",".join(["sm_" + number for number in _architectures(ctx)])
    flags = [
        "-gencode=arch=compute_75,code=[%s,compute_75]" % codes,
        "-ccbin=" + CXX,
        "-std=c++20",
        "-O3",
        "-DNDEBUG",
        "-DTHRUST_FORCE_32_BIT_OFFSET_TYPE",  # Otherwise each algorithm is compiled twice.
        "-lineinfo",
        "--compress-mode=size",  # The code for every GPU would otherwise be a third of the image.
        "--fmad=false",
        "--expt-relaxed-constexpr",
        "--Werror=all-warnings",
        "-Xcompiler=-fPIC,-Wall,-Wextra,-Werror,-Wno-missing-field-initializers,-ffp-contract=off",
    ]
    if ctx.attr.in_registers:
        flags.append("--ptxas-options=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error")
    ctx.actions.run_shell(
        command = 'set -e; mkdir "$1.kept"; nvcc --keep --keep-dir "$1.kept" "${@:2}"; mv "$1.kept"/*.ptx "$1"; rm -r "$1.kept"',
        arguments = [ptx.path] + flags + ["-I."] + include_flags(context) + ["-c", ctx.file.src.path, "-o", output.path],
        inputs = depset([ctx.file.src] + ctx.files.hdrs, transitive = [context.headers]),
        outputs = [output, ptx],
        env = {"PATH": PREFIX + "/bin:/usr/bin:/bin"},
        mnemonic = "Nvcc",
        progress_message = "Compiling %s with nvcc" % ctx.file.src.short_path,
    )
    return [DefaultInfo(files = depset([output])), OutputGroupInfo(ptx = [ptx])]

_nvcc = rule(
    implementation = _nvcc_object,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "hdrs": attr.label_list(allow_files = True),
        "in_registers": attr.bool(),
        "src": attr.label(allow_single_file = [".cu"]),
    },
)

def cuda_library(name, exclude, in_registers, deps, visibility):
    """Builds the back end once, and links it twice: NAME with CUDA's runtime, and NAME_on_host with the emulator.

    Args:
      name: The library for real GPUs.
      exclude: Patterns for the folder's files that belong to other targets.
      in_registers: The .cu files that fail to build if a kernel spills or uses local memory.
      deps: What the sources depend on.
      visibility: Who may use either library.
    """
    kernels, host, hdrs = [native.glob([pattern], exclude) for pattern in ("*.cu", "*.cc", "*.h")]
    objects = [src + ".pic.o" for src in kernels]
    for src in kernels:
        _nvcc(name = src + ".nvcc", src = src, hdrs = hdrs, deps = deps, in_registers = src in in_registers, tags = ["nvcc"])

        # As a tool, it is compiled once for the optimised build and the sanitizers' alike.
        native.genrule(name = src + "_object", tools = [src + ".nvcc"], outs = [src + ".pic.o"], cmd = "cp $(location %s.nvcc) $@" % src)
    native.cc_library(name = "unlinked", srcs = _joined(name, host) + objects, hdrs = hdrs, deps = deps + ["@env//:cuda_headers"])
    native.cc_library(name = name, deps = [":unlinked", "@env//:cuda_runtime"], visibility = visibility)

    native.filegroup(name = "ptx", srcs = [src + ".nvcc" for src in kernels], output_group = "ptx", tags = ["nvcc"], visibility = visibility)
    native.genrule(
        name = "ptx_source",
        tools = [":ptx"],
        outs = ["ptx.cc"],
        cmd = """{ echo 'extern "C" const char understory_ptx[] = R"ptx('; grep -hvP '^\\t?\\.(loc|b8)\\s' $(locations :ptx); echo ')ptx";'; } > $@""",
    )
    native.cc_library(
        name = name + "_on_host",
        testonly = True,
        srcs = ["ptx.cc"],
        alwayslink = True,
        deps = [":unlinked", "//kernels/emulator"],
        visibility = visibility,
    )

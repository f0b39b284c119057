"""isolate.py FOLDER: makes the libraries in FOLDER/lib private to the programs in FOLDER/bin.

A Python process may hold other builds of libstdc++, Abseil, Protocol Buffers or OpenSSL. The loader
would take one of those for ours if it had the same file name. It would also bind our symbols to
theirs if they were loaded globally, as PyTorch's are, and always does so for some of C++'s. So each
file and each symbol gets a name that no other library has.
"""

import itertools
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

PREFIX = "understory_"
MODULE = "native.abi3.so"
# A process should have one unwinder, so the host's libgcc serves every file that it can. manylinux
# promises GCC 7's, and Highway needs arithmetic from a later one.
LIBGCC = "libgcc_s.so.1"
NEWER_LIBGCC = re.compile(rb"\0GCC_([89]|\d\d)\.")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def symbols_of(library: Path) -> set[str]:
    listing = output_of(os.environ["NM"], "--dynamic", "--defined-only", "--portability", library)
    entries = (line.split() for line in listing.splitlines())
    # The absolute ones are the names of versions.
    return {name.partition("@")[0] for name, kind, *_ in entries if kind != "A"}


def make_private(file: Path, libraries: dict[Path, set[str]]) -> None:
    """Gives new names to the file's uses, or its definitions, of the libraries' symbols."""
    contents, families = file.read_bytes(), rb"GLIBCXX|CXXABI|ZLIB"
    if NEWER_LIBGCC.search(contents):
        families += rb"|GCC"
    else:
        libraries = {each: symbols for each, symbols in libraries.items() if each.name != LIBGCC}
    # auditwheel takes these versions of symbols for demands on the host, whoever defines them.
    versions = re.compile(rb"(?<=\0)(" + families + rb")(?=_[\d.]+\0)")
    file.write_bytes(versions.sub(lambda found: found[0].lower(), contents))
    with tempfile.NamedTemporaryFile("w") as names:
        names.writelines(f"{each} {PREFIX}{each}\n" for each in set().union(*libraries.values()))
        names.flush()
        output_of("patchelf", "--rename-dynamic-symbols", names.name, file)
    renames = (("--replace-needed", each.name, private_name(each)) for each in libraries)
    output_of("patchelf", *itertools.chain(*renames), file)


def private_name(library: Path) -> str:
    return library.name.replace("lib", f"lib{PREFIX}", 1)


def main(folder: Path) -> None:
    libraries = {each: symbols_of(each) for each in sorted((folder / "lib").iterdir())}
    module = (folder / "bin" / MODULE).rename(folder / MODULE)
    for file in (*libraries, module, *(folder / "bin").iterdir()):
        make_private(file, libraries)
        search = f"$ORIGIN/{os.path.relpath(folder / 'lib', file.parent)}"
        output_of("patchelf", "--force-rpath", "--set-rpath", search, file)
    for library in libraries:
        output_of("patchelf", "--set-soname", private_name(library), library)
        library.rename(library.with_name(private_name(library)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""isolate.py FOLDER: makes the libraries in FOLDER/lib private to the programs in FOLDER/bin.

A Python process may hold other builds of libstdc++, Abseil, Protocol Buffers or OpenSSL. The loader
would take one of those for ours if it had the same file name. It would also bind our symbols to
theirs if they were loaded globally, as PyTorch's are, and always does so for some of C++'s. So each
file and each symbol gets a name that no other library has.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

PREFIX = "understory_"
MODULE = "native.abi3.so"
# A process can have only one unwinder, and manylinux promises this one.
FROM_HOST = "libgcc_s.so.1"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def symbols_of(library: Path) -> set[str]:
    listing = output_of(os.environ["NM"], "--dynamic", "--defined-only", "--portability", library)
    entries = (line.split() for line in listing.splitlines())
    # The absolute ones are the names of versions.
    return {name.partition("@")[0] for name, kind, *_ in entries if kind != "A"}


def main(folder: Path) -> None:
    (folder / "lib" / FROM_HOST).unlink()
    libraries = sorted((folder / "lib").iterdir())
    module = (folder / "bin" / MODULE).rename(folder / MODULE)
    names = {each.name: each.name.replace("lib", f"lib{PREFIX}", 1) for each in libraries}
    renamed = [word for pair in names.items() for word in ("--replace-needed", *pair)]
    with tempfile.NamedTemporaryFile("w") as symbols:
        for symbol in sorted(set().union(*map(symbols_of, libraries))):
            print(symbol, PREFIX + symbol, file=symbols)
        symbols.flush()
        for file in (*libraries, module, *(folder / "bin").iterdir()):
            search = f"$ORIGIN/{os.path.relpath(folder / 'lib', file.parent)}"
            output_of("patchelf", "--rename-dynamic-symbols", symbols.name, file)
            output_of("patchelf", *renamed, file)
            output_of("patchelf", "--force-rpath", "--set-rpath", search, file)
    for library in libraries:
        output_of("patchelf", "--set-soname", names[library.name], library)
        library.rename(library.with_name(names[library.name]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

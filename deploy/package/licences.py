"""licences.py ENVIRONMENT FOLDER: fills FOLDER/licences for the third-party code that it ships.

The texts come from the conda packages that the code came from, so they follow each upgrade.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

Package = dict[str, Any]

# Headers and static libraries, which leave no file in lib/.
COMPILED_IN = {
    "cli11",
    "cuda-cccl_linux-64",
    "cuda-cudart-static_linux-64",
    "fast_float",
    "indicators",
    "libboost-headers",
    "nlohmann_json",
    "rapidjson",
}

INDEX = """\
# Third-party code

Each package's folder holds its terms. Its source, and the recipe that built it, are published by
conda-forge under the name and version below.

| Package | Version | Licence |
|---|---|---|
"""


def shipped_packages(environment: Path, folder: Path) -> list[Package]:
    records = sorted((environment / "conda-meta").glob("*.json"))
    packages = [json.loads(record.read_text()) for record in records]
    owners = {file: package["name"] for package in packages for file in package["files"]}
    libraries = {f"lib/{library.name}" for library in (folder / "lib").iterdir()}
    names = COMPILED_IN | {owners[library] for library in libraries & owners.keys()}
    if unknown := (libraries - owners.keys()) | (names - set(owners.values())):
        sys.exit(f"{environment} has no package for {', '.join(sorted(unknown))}")
    return [package for package in packages if package["name"] in names]


def texts_of(environment: Path, package: Package) -> list[Path]:
    """Most packages leave their terms in conda's download cache, and a few install them."""
    cached = Path(package["extracted_package_dir"], "info/licenses").rglob("*")
    installed = (environment / file for file in package["files"] if "share/licenses/" in file)
    return [path for path in (*cached, *installed) if path.is_file()]


def main(environment: Path, folder: Path) -> None:
    index = INDEX
    for package in shipped_packages(environment, folder):
        name = package["name"]
        texts = texts_of(environment, package)
        if not texts:
            sys.exit(
                f"conda's cache no longer has the licence of {name}; "
                f"remove {environment} and run this again"
            )
        (folder / "licences" / name).mkdir(parents=True)
        for text in texts:
            shutil.copyfile(text, folder / "licences" / name / text.name)
        index += f"| {name} | {package['version']} | {package['license']} |\n"
    (folder / "licences/README.md").write_text(index)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

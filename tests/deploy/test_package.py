"""The archive, unpacked away from the checkout."""

import json
import re
import subprocess
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from tests.deploy.programs import accepts, free_port, output_of, running
from tests.support.binary import CENSUS, EXAMPLES, ROOT, answers

GLIBC = re.compile(r"(ld-linux-x86-64|lib(c|m|dl|rt|pthread|resolv|util))\.so\.\d")


@pytest.fixture(scope="module")
def unpacked(archive, tmp_path_factory):
    folder = tmp_path_factory.mktemp("an archive")
    with tarfile.open(archive) as files:
        assert all(file.mode & 0o004 for file in files), "a file is not readable by all"
        files.extractall(folder / "elsewhere", filter="data")
    return folder / "elsewhere/understory"


def test_it_needs_only_glibc_from_the_host(unpacked):
    listing = output_of("/usr/bin/ldd", *unpacked.glob("bin/*"), env={})
    libraries = [Path(path).resolve() for path in re.findall(r"=> (.*) \(0x", listing)]
    assert "not found" not in listing
    assert {path for path in libraries if not GLIBC.match(path.name)} == set(unpacked.glob("lib/*"))


def test_it_serves_and_explains_through_a_link(unpacked, tmp_path):
    binary, address = tmp_path / "understory", f"127.0.0.1:{free_port()}"
    binary.symlink_to(unpacked / "bin/understory")
    bare = {"env": {}, "cwd": unpacked / "demo"}
    serving = ["serve", "--models=repository", f"--listen={address}", "--metrics=127.0.0.1:0"]
    with running(binary, *serving, "--linger=0", ready=lambda: accepts(address), **bare):
        call = ["explain", "census", "examples.jsonl", f"--server={address}", "--format=jsonl"]
        rows = [json.loads(line) for line in output_of(binary, *call, **bare).splitlines()]
    expected = answers("explain", CENSUS, EXAMPLES)
    assert [row["contributions"] for row in rows] == [row["contributions"] for row in expected]


def test_only_the_whole_archive_has_arrow(archive, unpacked, people, tmp_path):
    people.to_parquet(tmp_path / "rows.parquet")
    call = ["predict", CENSUS, tmp_path / "rows.parquet", "--out", tmp_path / "out.parquet"]
    output_of(unpacked / "bin/understory", *call, env={})
    assert len(pd.read_parquet(tmp_path / "out.parquet")) == len(people)

    with tarfile.open(archive.with_name("understory-server.tar.gz")) as files:
        assert not re.search("arrow|parquet|aws|azure|cloud", " ".join(files.getnames()))
        files.extractall(tmp_path, filter="data")
    command = [tmp_path / "understory-server/bin/understory", *call]
    refused = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "which the server's image leaves out" in refused.stderr


def test_its_proto_files_compile(unpacked, tmp_path):
    files = sorted(path.relative_to(unpacked) for path in unpacked.rglob("*.proto"))
    assert files == sorted(path.relative_to(ROOT) for path in ROOT.glob("proto/**/*.proto"))
    output_of("protoc", "-Iproto", f"--descriptor_set_out={tmp_path}/all", *files, cwd=unpacked)


@pytest.mark.parametrize(
    ("package", "words"),
    [
        ("libgrpc", "Apache License"),
        ("libarrow", "Apache License"),
        ("openssl", "Apache License"),
        ("libstdcxx", "GCC RUNTIME LIBRARY EXCEPTION"),
        ("cuda-cudart-static_linux-64", "NVIDIA"),
        ("rapidjson", "MIT License"),
    ],
)
def test_it_carries_the_terms_of(package, words, unpacked):
    texts = (unpacked / "licences" / package).iterdir()
    assert any(words.encode() in text.read_bytes() for text in texts)
    assert f"| {package} |" in (unpacked / "licences/README.md").read_text()

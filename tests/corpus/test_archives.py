"""Members of zip and tar archives, local and remote."""

import gzip
import hashlib
import io
import random
import tarfile
import zipfile

import pytest

from loopback import Loopback
from tokenmill import InputError

MEMBERS = {"d/b.txt": "two", "d/a.txt": "one", "d/sub/c.txt": "three", "top.md": "top"}


def zipped(members):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        for name, text in members.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return out.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as archive:
        for name, text in members.items():
            info = tarfile.TarInfo(f"./{name}")
            info.size = len(text)
            archive.addfile(info, io.BytesIO(text.encode()))
    return out.getvalue()


KINDS = {"zip": zipped, "tar": lambda members: gzip.compress(tarred(members), mtime=0)}


@pytest.fixture
def server():
    with Loopback() as server:
        yield server


@pytest.mark.parametrize("limit", [{}, {"max_documents": 9}])
@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_an_archive_is_cached_until_it_changes(server, tmp_path, corpus_of, kind, remote, limit):
    def save(members):
        server.files["a"] = KINDS[kind](members)
        (tmp_path / "a").write_bytes(server.files["a"])

    source = {"path": f"{kind}://d::{server.url + '/a' if remote else 'a'}", **limit}
    save(MEMBERS)
    built = corpus_of(source)
    assert built.texts == ["one", "two", "three"]
    assert list(built.run.dataset()["file"]) == ["a.txt", "b.txt", "sub/c.txt"]
    server.seen.clear()
    assert not any(corpus_of(source).built.values())
    assert not server.gets("a")
    save({**MEMBERS, "d/a.txt": "ONE"})
    assert corpus_of(source).texts == ["ONE", "two", "three"]


def test_a_tar_is_read_once_however_many_members_it_has(server, corpus_of):
    numbers = random.Random(0).sample(range(300), 300)
    members = {f"{n:03}.txt": random.Random(n).randbytes(2000).hex() for n in numbers}
    server.files["a.tgz"] = KINDS["tar"](members)
    built = corpus_of(f"tar://*.txt::{server.url}/a.tgz")
    assert built.texts == [members[name] for name in sorted(members)]
    assert (len(server.gets("a.tgz")), built.built["download"]) == (1, 1)


def test_the_head_of_a_remote_zip_is_read_without_the_rest(server, corpus_of):
    server.files["a.zip"] = zipped({"a.txt": "line\n" * 10**6})
    source = {"path": f"zip://a.txt::{server.url}/a.zip", "unit": "line", "max_documents": 2}
    assert corpus_of(source).texts == ["line", "line"]
    assert sum(request.sent for request in server.gets("a.zip")) < len(server.files["a.zip"]) / 2


def test_several_archives_are_one_source(tmp_path, corpus_of):
    for name in ("1", "2"):
        (tmp_path / f"{name}.zip").write_bytes(zipped({"a.txt": name, "../out.txt": "x"}))
    dataset = corpus_of("zip://**::*.zip").run.dataset()
    assert (dataset["text"], dataset["file"]) == (["1", "2"], ["1.zip/a.txt", "2.zip/a.txt"])


def test_sha256_is_that_of_the_member(tmp_path, corpus_of):
    (tmp_path / "a.zip").write_bytes(zipped(MEMBERS))
    source = {"path": "zip://top.md::a.zip", "sha256": hashlib.sha256(b"top").hexdigest()}
    assert corpus_of(source).texts == ["top"]
    with pytest.raises(InputError, match="its sha256 is"):
        corpus_of({**source, "path": "zip://d/a.txt::a.zip"})


TAR = tarred(MEMBERS)
DAMAGED = {
    "zip cut off": zipped(MEMBERS)[:-30],
    "zip with a changed byte": zipped(MEMBERS).replace(b"three", b"thrEe"),
    "zip that is a page": b"<html>Sign in</html>",
    "tar cut between members": TAR[:2048],
    "tar cut in a member": TAR[:1538],
    "tar with a damaged header": TAR[:1024] + b"x" * 512 + TAR[1536:],
    "tar joined to another": TAR + TAR,
    "tar in a cut-off gzip": gzip.compress(TAR)[:-4],
}


@pytest.mark.parametrize("case", DAMAGED)
def test_a_damaged_archive_is_an_error_that_names_it(tmp_path, corpus_of, case):
    (tmp_path / "broken").write_bytes(DAMAGED[case])
    with pytest.raises(InputError, match="broken: not a complete archive"):
        corpus_of(f"{case[:3]}://**::broken")

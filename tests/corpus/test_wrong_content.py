"""A file that is not what its name says, or is damaged, is an error that names it."""

import bz2
import gzip
import io
import lzma
import random
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenmill import InputError
from tokenmill.corpus.ingest import IngestStep
from tokenmill.io import streams
from tokenmill.io.streams import decompressed

CODECS = {
    ".gz": gzip.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
}
HASH = "a" * 64
STAND_INS = {
    "Git LFS pointer": f"version https://git-lfs.github.com/spec/v1\noid sha256:{HASH}\nsize 9\n",
    "git-annex pointer": f"/annex/objects/SHA256E-s9--{HASH}.txt\n",
    "web page": '<!-- gate -->\n<HTML lang="en"><body>Sign in</body></HTML>',
    "server's error": '<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>',
}


def parquet(*texts):
    pq.write_table(pa.table({"text": texts}), out := io.BytesIO())
    return out.getvalue()


def archive(kind):
    out = io.BytesIO()
    if kind == "tar":
        with tarfile.open(fileobj=out, mode="w") as tar:
            tar.addfile(tarfile.TarInfo("a.txt"))
    else:
        with zipfile.ZipFile(out, "w") as file:
            file.writestr(kind, "text")
    return out.getvalue()


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz", "a.zst", "a.jsonl", "a.csv", "a.parquet"])
@pytest.mark.parametrize("what", STAND_INS)
def test_a_stand_in_for_the_data_is_called_what_it_is(tmp_path, corpus_of, name, what):
    (tmp_path / "d").mkdir()
    (tmp_path / "d" / "0.txt").write_text("A good file comes first.")
    (tmp_path / "d" / name).write_text(STAND_INS[what])
    with pytest.raises(InputError, match=f"{name}: is a {what}"):
        corpus_of({"path": "d", "on_error": "skip"})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt.gz", b"Your quota is used up.\n", "is not compressed"),
        ("a.jsonl.xz", b"\0" + lzma.compress(b"{}")[1:], "is not compressed"),
        ("a.txt.gz", gzip.compress(gzip.compress(b"text")), "is compressed twice"),
        ("a.txt.gz", gzip.compress(archive("tar")), "tar archive.*tar://"),
        ("a.tar.gz", gzip.compress(archive("tar")), "tar archive.*tar://"),
        ("a.jsonl.gz", archive("a.jsonl"), "zip archive.*zip://"),
        ("a.csv", archive("[Content_Types].xml"), "spreadsheet.*Save it as CSV"),
        ("a.jsonl", parquet("a"), "Parquet file.*format: parquet"),
        ("a.txt", b"%PDF-1.7\n1 0 obj\n", "a PDF"),
        ("a.txt", rb"{\rtf1\ansi The mill}", "RTF"),
        ("a.txt", b"404: Not Found", "server's error"),
        ("a.txt", b"line\n" * 2000 + bytes(4096), "ends in zero bytes"),
        ("a.parquet", b'{"text": "a"}\n', "not a complete Parquet file"),
        ("a.parquet", parquet("one") + parquet("two"), "joined with cat"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_kind_is_an_error(texts_in, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        texts_in(name, content, on_error="skip")


def test_joined_arrow_streams_are_an_error(texts_in):
    table = pa.table({"text": ["one"]})
    with pa.ipc.new_stream(out := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    with pytest.raises(InputError, match=r"a\.arrow.*joined with cat"):
        texts_in("a.arrow", out.getvalue() * 2)


def test_an_annex_link_without_its_content_says_how_to_get_it(tmp_path, corpus_of):
    (tmp_path / "d").mkdir()
    (tmp_path / "d" / "a.txt").symlink_to("../.git/annex/objects/Ab/Cd/SHA256E-s9--00.txt")
    with pytest.raises(InputError, match=r"a\.txt: .*git annex get"):
        corpus_of("d")


def test_text_that_only_resembles_those_is_read(texts_in):
    page = STAND_INS["web page"]
    assert (
        texts_in("a.html", page, format="text") == texts_in("a.txt", page, format="text") == [page]
    )
    assert texts_in("a.txt.gz", gzip.compress(page.encode())) == [page]
    assert texts_in("a.txt.gz", "decompressed already", format="text") == ["decompressed already"]
    for text in ("Not found, said the miller.", "PAR1 is a signature.", "<b>Bold</b> words"):
        assert texts_in("a.txt", text) == [text]


SECOND_STREAMS = {
    "damaged start": lambda data: b"?" + data[1:],
    "damaged middle": lambda data: data[:15] + bytes(8) + data[23:],
    "cut off": lambda data: data[:-3],
    "one byte": lambda data: data[:1],
    "garbage": lambda _: b"<html>The connection was reset</html>",
}


@pytest.mark.parametrize("damage", SECOND_STREAMS)
@pytest.mark.parametrize("suffix", CODECS)
def test_damage_past_the_first_stream_is_an_error(texts_in, suffix, damage):
    stream = CODECS[suffix](b"".join(b"line %d\n" % n for n in range(2000)))
    with pytest.raises(InputError, match=rf"a\.txt\{suffix}: .*damaged"):
        texts_in(f"a.txt{suffix}", stream + SECOND_STREAMS[damage](stream), on_error="skip")


@given(
    st.sampled_from([bz2.compress, lambda data: lzma.compress(data, preset=0)]),
    st.lists(
        st.tuples(st.sampled_from([0, 1, 9000]), st.sampled_from([0, 4, 1 << 17])),
        min_size=1,
        max_size=3,
    ),
    st.integers(0, 20000),
)
def test_padded_streams_are_all_read_from_any_position(compress, streams, position):
    pieces = [(random.Random(size).randbytes(size), padding) for size, padding in streams]
    content = b"".join(piece for piece, _ in pieces)
    file = decompressed(io.BytesIO(b"".join(compress(p) + bytes(n) for p, n in pieces)))
    assert file.read() == content
    file.seek(position)
    assert file.read(5) == content[position : position + 5]
    assert file.seek(0, io.SEEK_END) == len(content)


def test_a_shard_that_an_older_reader_cut_short_is_not_reused(tmp_path, corpus_of, monkeypatch):
    (tmp_path / "good.txt.xz").write_bytes(lzma.compress(b"whole"))
    (tmp_path / "cut.txt.xz").write_bytes(
        lzma.compress(b"one ") + bytes(12) + lzma.compress(b"two")
    )
    build = IngestStep.build

    def build_without_the_note(step, context):
        del (outcome := build(step, context)).notes["readers"]
        return outcome

    with monkeypatch.context() as older:
        first_stream = lambda file: io.BytesIO(lzma.LZMADecompressor().decompress(file.read()))  # noqa: E731
        xz = streams.detect_compression(lzma.compress(b""))._replace(open=first_stream)
        older.setattr(streams, "_COMPRESSIONS", [xz])
        older.setattr(IngestStep, "build", build_without_the_note)
        assert corpus_of("good.txt.xz", "cut.txt.xz").texts == ["whole", "one "]
    for memo in tmp_path.glob(".store/memos/*"):
        memo.unlink()  # That run had `is_valid`, which the older code did not.
    now = corpus_of("good.txt.xz", "cut.txt.xz")
    assert (now.texts, now.built["ingest"]) == (["whole", "one two"], 1)

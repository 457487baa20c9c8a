import io

from hypothesis import given
from hypothesis import strategies as st

from tokenmill.io.streams import open_text

TEXTS = st.text("a\r\n\u2028क", max_size=12)
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"])


def with_lf(text):
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


@given(TEXTS, ENCODINGS, st.integers(1, 4))
def test_every_way_of_reading_a_text_file_gives_the_same_line_ends(text, encoding, size):
    file, expected = io.BytesIO(text.encode(encoding)), with_lf(text)
    assert open_text(file).read() == expected
    assert list(open_text(file)) == list(io.StringIO(expected, newline="\n"))
    with open_text(file) as opened:
        blocks = list(iter(lambda: opened.read(size), ""))
    assert "".join(blocks) == expected
    assert all(len(block) <= size for block in blocks)
    assert not file.closed

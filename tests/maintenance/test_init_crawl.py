"""`init` on web pages writes a recipe that cleans them."""

import io

import pytest
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

import tokenmill
from tokenmill.pipeline.starter import write_starter
from tokenmill.recipe import Recipe

MENU, FOOTER = ["Home", "News", "Sport"], "© 2026 The Miller"


def write_crawl(folder, texts, kind):
    folder.mkdir()
    with (folder / f"a.{kind}.gz").open("wb") as file:
        writer = WARCWriter(file)
        for number, text in enumerate(texts):
            url, lines = f"https://mill.example/{number}", [*MENU, text, FOOTER]
            if kind == "wet":
                record = url, "conversion", io.BytesIO("\n".join(lines).encode())
                writer.write_record(writer.create_warc_record(*record))
            else:
                record = url, "response", io.BytesIO("<p>".join(["", *lines]).encode())
                http = StatusAndHeaders("200 OK", [("Content-Type", "text/html")], "HTTP/1.1")
                writer.write_record(writer.create_warc_record(*record, http_headers=http))


@pytest.fixture
def flores(data):
    def pages(language, count):
        lines = (data / "flores200" / f"{language}.txt").read_text().splitlines()
        return [" ".join(" ".join(lines[3 * n : 3 * n + 3]).split()) for n in range(count)]

    return pages


def cleaned(tmp_path, *names):
    """Return what `init` warns of, and the texts that its recipe keeps."""
    started = write_starter([str(tmp_path / name) for name in names], tmp_path / "r.yaml", None)
    recipe = Recipe.from_file(started.recipe)
    keys = {key: getattr(recipe.corpus, key) for key in recipe.corpus.model_fields_set}
    corpus = tokenmill.build_corpus(recipe.sources, store=tmp_path / "store", **keys)
    return started.warnings, list(corpus.dataset()["text"])


@pytest.mark.parametrize("kind", ["warc", "wet"])
def test_the_recipe_for_a_crawl_gives_clean_text_in_its_main_language(tmp_path, flores, kind):
    hindi = flores("hin_Deva", 8)
    pages = [hindi[0].encode().decode("latin-1"), f"{hindi[1]} ram@mill.example.org", *hindi[2:]]
    write_crawl(tmp_path / "crawl", [*pages, hindi[2], *flores("eng_Latn", 1)], kind)
    (tmp_path / "notes.txt").write_text("x = 1\n")

    [warning], texts = cleaned(tmp_path, "crawl", "notes.txt")

    assert "Only hi is kept" in warning
    assert sorted(texts) == sorted([hindi[0], f"{hindi[1]} <EMAIL>", *hindi[2:], "x = 1"])


def test_a_crawl_with_no_main_language_keeps_them_all(tmp_path, flores):
    pages = [page for name in ("hin_Deva", "eng_Latn", "tur_Latn") for page in flores(name, 3)]
    write_crawl(tmp_path / "crawl", pages, "wet")
    [warning], texts = cleaned(tmp_path, "crawl")
    assert "All languages are kept" in warning
    assert sorted(texts) == sorted(pages)


@pytest.mark.parametrize(
    ("code", "text"), [("mai_Deva", "हम गाम जाइत छी।"), ("ary_Arab", "غادي نمشي للدوار دابا.")]
)
def test_a_language_that_cld2_cannot_tell_gets_a_model(tmp_path, code, text):
    write_crawl(tmp_path / code, [text], "warc")
    started = write_starter([str(tmp_path / code)], tmp_path / "r.yaml", None)
    [source] = Recipe.from_file(started.recipe).sources
    assert (source.language, source.filters[0].value.model) == (code, "cis-lmu/glotlid")

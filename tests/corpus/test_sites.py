"""The site of a URL, by which pages are grouped, counted and excluded."""

import pytest

from tokenmill.core.urls import site_of


@pytest.mark.parametrize(
    ("url", "site"),
    [
        ("https://WWW.News.Example:8080/a?b=c", "news.example"),
        ("http://user:secret@news.example./", "news.example"),
        ("https://hindi.news.example/a", "hindi.news.example"),
        (" news.example/a ", "news.example"),
        ("https://xn--h2brj9c.example/", "भारत.example"),
        ("https://भारत.example/", "भारत.example"),
        ("http://[broken", None),
        ("", None),
        (None, None),
        (7, None),
    ],
)
def test_the_site_is_the_host_however_it_is_written(url, site):
    assert site_of(url) == site

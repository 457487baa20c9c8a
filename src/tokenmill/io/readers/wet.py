"""Common Crawl's WET files, which are WARC files of each page's text in UTF-8."""

from tokenmill.io.readers import Reader, warc

READER = Reader((".wet",), warc.read, ("keep_fields",), "record")

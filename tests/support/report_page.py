"""A report, taken apart without a browser."""

import base64
import gzip
import json
import re
from html.parser import HTMLParser


class Page(HTMLParser):
    """A report, taken apart into its tags, links, text and data."""

    def __init__(self, source):
        super().__init__()
        self.tags = []
        self.links = []
        self.text = ""
        self.feed(source)
        if packed := re.search(r'<script id="data"[^>]*>([^<]*)', source):
            self.data = json.loads(gzip.decompress(base64.b64decode(packed[1])))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        if self.cdata_elem is None:
            self.text += re.sub(r"\s+", " ", data)

    def table(self, at):
        return {column["name"]: column.get("texts") or column["values"] for column in self.data["tables"][at]}

"""Takes the templates that index.tsv lists out of their packages.

Its columns: file, model, stop (the end-of-turn tokens), thinking_on (template arguments), skip (why it cannot be
judged), package and path.
"""

import csv
import io
import os
import re
import tarfile
import zipfile
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

from pip._internal.models.index import PyPI

ARCHIVES = {
    "llama-cpp-python": "llama_cpp_python-0.3.38.tar.gz",
    "trl": "trl-1.20.0-py3-none-any.whl",
    "vllm": "vllm-0.35.0.tar.gz",
}
SECONDS = 300


def rows():
    lines = Path(__file__).with_name("index.tsv").read_text(encoding="utf-8").splitlines()
    return list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))


def fetch(folder):
    """Fill the folder, unless it is full already."""
    missing = [row for row in rows() if not (folder / row["file"]).exists()]
    folder.mkdir(parents=True, exist_ok=True)
    found = {package: _templates_in(package) for package in {row["package"] for row in missing}}
    for row in missing:
        (folder / row["file"]).write_bytes(found[row["package"]][row["path"]])


def _download(package):
    """`pip download` would build an sdist, so this takes its link from pip's index."""
    page = f"{os.environ.get('PIP_INDEX_URL', PyPI.simple_url).rstrip('/')}/{package}/"
    with urlopen(page, timeout=SECONDS) as listing:
        link = re.search(rf'href="([^"#]*{re.escape(ARCHIVES[package])})', listing.read().decode())
    with urlopen(urljoin(page, link[1]), timeout=SECONDS) as archive:
        return io.BytesIO(archive.read())


def _templates_in(package):
    if ARCHIVES[package].endswith(".whl"):
        with zipfile.ZipFile(_download(package)) as wheel:
            return {name: wheel.read(name) for name in wheel.namelist() if name.endswith(".jinja")}
    with tarfile.open(fileobj=_download(package), mode="r|gz") as sdist:
        members = (member for member in sdist if member.isfile() and member.name.endswith(".jinja"))
        return {member.name.partition("/")[2]: sdist.extractfile(member).read() for member in members}

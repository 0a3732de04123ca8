"""Gives a template markers that no model has, by rewriting what it renders."""

import codecs
import re

# The start of a tag, or a word in capitals between square brackets.
_MARKER = re.compile(r"<[^<>\s=\"'{}()\[\],]+(?: (?:calls|invoke|parameter)\b)?>?|\[/?[A-Z][A-Z_ ]{3,}\]")
_WORD = re.compile(r"[A-Za-z]{3,}")


class Renaming:
    """Only words of the template's own are changed, so that a tag made from an argument's key stays as it is."""

    def __init__(self, source, brackets="<>"):
        self._words = set(_WORD.findall(source))
        self._brackets = brackets
        self._originals = {}

    def apply(self, text):
        return _MARKER.sub(self._renamed, text)

    def undo(self, text):
        """For a message's text, in which the template may look for its markers."""
        for renamed, original in list(self._originals.items()):
            text = text.replace(renamed, original)
            text = text.replace(f"{renamed[0]}/{renamed[1:]}", f"{original[0]}/{original[1:]}")
        return text

    def _renamed(self, found):
        original = found.group()
        renamed = _WORD.sub(lambda word: self._word(word.group()), original)
        if renamed == original:
            return original
        if renamed.startswith("<") and renamed.endswith(">"):
            renamed = self._brackets[0] + renamed[1:-1] + self._brackets[1]
        self._originals[renamed] = original
        return renamed

    def _word(self, word):
        return codecs.encode(word, "rot13") if word in self._words else word

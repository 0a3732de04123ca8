"""The parsers of SGLang 1.0.1 and vLLM 0.35.0 that have no format, and why. The engine's own parser does their work."""

_DECLARED = "it reads whatever syntax the checkpoint's response_template declares"

LEFT_TO_ENGINE = {
    "beam": "the checkpoint's response_template may replace its syntax, and no marker closes its arguments",
    "ergo": "it tells markup from text by token id, which a reply's text does not show",
    "hf": _DECLARED,
    "minicpmv": "it also turns the model's backslash-n into line breaks",
    "response_template": _DECLARED,
}

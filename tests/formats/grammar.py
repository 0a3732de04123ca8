"""Real xgrammar, over a vocabulary of single bytes."""

import xgrammar

_STOP = 256
_TOKENIZER = xgrammar.TokenizerInfo([*(bytes([byte]) for byte in range(256)), b"<stop>"], stop_token_ids=[_STOP])
_COMPILER = xgrammar.GrammarCompiler(_TOKENIZER, max_threads=1)


def _matcher(tag):
    return xgrammar.GrammarMatcher(_COMPILER.compile_structural_tag({"type": "structural_tag", "format": tag}))


def accepts(tag, text):
    """Whether a model could write this text and then stop."""
    matcher = _matcher(tag)
    return matcher.accept_string(text) and matcher.accept_token(_STOP)


def generates(tag, text):
    """The same, token by token under the mask, which is how a token budget is enforced."""
    matcher, mask = _matcher(tag), xgrammar.allocate_token_bitmask(1, _STOP + 1)
    for token in (*text.encode(), _STOP):
        matcher.fill_next_token_bitmask(mask)
        if not int(mask[0, token // 32]) >> token % 32 & 1 or not matcher.accept_token(token):
            return False
    return True


def babble(tag, random, most=3000):
    """What a model with random weights would write under the tag, in ASCII wherever it has the choice."""
    matcher, mask, written = _matcher(tag), xgrammar.allocate_token_bitmask(1, _STOP + 1), bytearray()
    for _ in range(most):
        matcher.fill_next_token_bitmask(mask)
        words = mask[0].tolist()
        allowed = [token for token in range(_STOP + 1) if words[token // 32] >> token % 32 & 1]
        token = random.choice([token for token in allowed if token < 128 or token == _STOP] or allowed)
        if token == _STOP:
            return written.decode()
        assert matcher.accept_token(token)
        written.append(token)
    raise AssertionError(f"the tag let a model run on: {written[:300]}")

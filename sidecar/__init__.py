"""A proxy beside one SGLang or vLLM server that makes reasoning and tool calls come out right.

Five nouns carry the design:

- A **RuleSet** is the operator's rule files, parsed and immutable.
- A **Policy** is what a RuleSet says about one request.
- An **Engine** is what the probe learned about the server behind the sidecar.
- A **Format** describes a model family's markers; it yields both a parser and a structural tag.
- A **Plan** is every decision about one request, with its reason. Nothing after it decides again.

Only `server`, `cli`, `engines.probe`, the doctor and the rule loader do I/O.
"""

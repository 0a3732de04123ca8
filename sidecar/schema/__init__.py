"""All JSON Schema work. It knows nothing of formats, rules or requests.

walk      where one schema holds or refers to another
types     the names that people give to types
drafts    older drafts and common slips, in today's spelling
patterns  regular expressions
limits    the bounds, lengths and counts that a grammar can hold
merge     the several schemas that describe one value, as one
relax     a schema as a grammar can hold it, and the keywords that it then no longer holds
check     what a finished value breaks
view      what a parser asks of a schema

`any_backend` loosens a plain schema for an engine that may compile it with any of its backends.
"""

"""All JSON Schema work. It knows nothing of formats, rules or requests."""

"""Prints the `custom_logit_processor` string. With custom_params={"say": [token ids]} the model
strongly prefers say[i] at output position i. A grammar mask still wins. Needs --enable-custom-logit-processor."""

import json

import dill


class Puppet:
    supports_uncommitted_output_ids = False

    def __call__(self, logits, params):
        for row, p in enumerate(params):
            i = len(p["__req__"].output_ids)
            if i < len(p["say"]):
                logits[row, p["say"][i]] += 100.0
        return logits


print(json.dumps({"callable": dill.dumps(Puppet).hex()}), end="")

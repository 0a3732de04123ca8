# SGLang 0.5.9 as an overlay on the 1.0.1 install, which supplies torch and the toy.
set -euo pipefail
base=../sglang
"$base/venv/bin/pip" install -q --no-deps --no-compile --target site \
    sglang==0.5.9 xgrammar==0.1.27 transformers==4.57.1 huggingface_hub==0.36.2 tokenizers==0.22.1 orjson \
    2> >(grep -v 'is ignored' >&2)
mkdir -p models shim
cp -r "$base/models/tiny-kimi" models/
sed -i 's/TokenizersBackend/PreTrainedTokenizerFast/' models/tiny-kimi/tokenizer_config.json
sed 's/^STUBBED = {/&"IPython", "decord", "torchao", /' "$base/shim/sitecustomize.py" >shim/sitecustomize.py
# On a CPU this release crashes on any grammar, for want of a function to apply the mask.
sed -i 's/ and self.apply_vocab_mask_cpu:/:/
        s/self.apply_vocab_mask_cpu(/__import__("xgrammar").apply_token_bitmask_inplace(/' \
    site/sglang/srt/constrained/xgrammar_backend.py

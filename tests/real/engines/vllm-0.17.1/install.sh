# vLLM 0.17.1 as an overlay on the current install; the toy comes from the SGLang install.
# Nothing is compiled: plug/hfworker.py runs the model.
set -euo pipefail
home=..
"$home/vllm/venv/bin/pip" install -q --no-deps --no-compile --target site \
    vllm==0.17.1 xgrammar==0.1.29 transformers==4.57.6 huggingface_hub==0.36.2 tokenizers==0.22.1 gguf==0.17.1 \
    diskcache==5.6.3 lm-format-enforcer==0.11.3 interegular openai==2.24.0 distro compressed-tensors==0.13.0 llguidance==1.3.0 \
    2> >(grep -v 'is ignored' >&2)
find site/vllm -name '*.so' -size +1M -delete
sed -i 's/is_cpu = vllm_version_matches_substr("cpu")/is_cpu = True/' site/vllm/platforms/__init__.py
sed -i 's/torch._C._cpu._is_avx512_supported()/False/
        s/os.environ\["VLLM_WORKER_MULTIPROC_METHOD"\] = "spawn"/pass/' site/vllm/platforms/cpu.py
mkdir -p models
cp -r "$home/sglang/models/tiny-kimi" models/
sed -i 's/TokenizersBackend/PreTrainedTokenizerFast/' models/tiny-kimi/tokenizer_config.json
python3 - <<'P'
import json
path = "models/tiny-kimi/config.json"
config = json.load(open(path))
config["rope_theta"] = config.pop("rope_parameters")["rope_theta"]
json.dump(config, open(path, "w"))
P

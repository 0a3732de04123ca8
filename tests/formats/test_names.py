"""Model names as they are found in the wild, and parser names as each engine spells them."""

import pytest

from tests.formats.support import CATALOG, wiring_of
from tests.planner.planning import plan

# The reasoning format, the call format and what the model does unasked; "-" for none.
MODELS = {
    "kimi_k2 kimi_k2 never": "unsloth/Kimi-K2-Instruct-GGUF Kimi-K2-0905 kimi-k2:1t kimi-k2-5bit",
    "kimi_k2 kimi_k2 always": "/hub/models--moonshotai--Kimi-K2-Thinking/snapshots/a51ccc05",
    "kimi_k2 kimi_k2 on": "nvidia/Kimi-K2.5-NVFP4 /models/Kimi-K2.6/ kimi_k2_6 kimi-k2-6-fp8 kimi-k2p5",
    "kimi_k3 kimi_k3 on": "moonshotai/Kimi-K3 kimik3-int4",
    "- hermes -": """Qwen/Qwen2.5-Coder-32B-Instruct qwen-2.5-72b Hermes-3-Llama-3.1-8B Hermes-2-Theta-Llama-3-8B
        ibm-granite/granite-4.0-350m""",
    "qwen3 hermes on": "Qwen/Qwen3-8B-AWQ qwen3:8b qwen3_8b Qwen3-8B-5bit qwen-3-32b",
    "qwen3 hermes never": "Qwen3-30B-A3B-Instruct-2507-FP8 Qwen3-VL-8B-Instruct qwen-3-235b-a22b-instruct-2507",
    "qwen3 hermes always": "Qwen/Qwen3-Next-80B-A3B-Thinking qwen-3-235b-a22b-thinking-2507",
    "qwen3_thinking hermes always": "Qwen/QwQ-32B-AWQ",
    "qwen3 qwen3_coder never": "Qwen/Qwen3-Coder-480B-A35B-Instruct-FP8 qwen-3-coder-480b qwen3-coder:30b",
    "qwen3_5 qwen3_coder on": "Qwen3.5-122B-A10B-GPTQ-Int4 Qwen3.6-27B qwen35 qwen-3.5-9b qwen3_5-9b-instruct",
    "qwen3_5 qwen3_coder off": "Qwen/Qwen3.5-0.8B qwen3.5:2b",
    "smollm3 hermes on": "HuggingFaceTB/SmolLM3-3B",
    "nemotron3 qwen3_coder on": "nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-NVFP4 nemotron-nano-3-30b",
    "deepseek_r1 deepseek_v3 always": "nvidia/DeepSeek-R1-0528-FP4 DeepSeek-R1-0528-Qwen3-8B DeepSeek-TNG-R1T2-Chimera",
    "deepseek_r1 engine always": "DeepSeek-R1-Distill-Qwen-32B DeepSeek-R1-Distill-Llama-70B",
    "deepseek_v31 deepseek_v3 never": "deepseek-ai/DeepSeek-V3-0324 deepseek-v3-2503",
    "deepseek_v31 deepseek_v31 off": "DeepSeek-V3_1-Terminus deepseek-v3p1 /models/deepseek-v3-1/ DeepSeek-V3.2-Exp",
    "deepseek_v32 deepseek_v32 off": "deepseek-ai/DeepSeek-V3.2 deepseek_v3_2 deepseek-v3-2-awq",
    "deepseek_v4 deepseek_v4 off": "deepseek-v4-pro",
    "deepseek_v41 deepseek_v41 off": "deepseek-ai/DeepSeek-V4.1-Flash /models/deepseek-v4-1/",
    "glm45 glm45 on": "zai-org/GLM-4.5-Air-FP8 GLM-4.6 GLM-4.6V glm46 glm-4p5",
    "glm47 glm47 on": "zai-org/GLM-4.7-Flash /data/deepseek-v3/GLM-4.7 glm-4p7 GLM-5-FP8 GLM-5.1 glm-5-3bit",
    "glm47 glm47 always": "GLM-5.3-FP8 glm-5-3",
    "minimax_m2 minimax_m2 always": "MiniMaxAI/MiniMax-M2.5",
    "minimax_m3 minimax_m3 adaptive": "minimax-m3-fp8",
    "harmony harmony always": "openai/gpt-oss-120b gpt-oss:20b gpt_oss_20b",
    "- llama3_json -": "Meta-Llama-3.1-8B-Instruct llama3.1:8b llama-v3p3-70b-instruct llama31-8b llama3",
    "- pythonic -": "meta-llama/Llama-4-Maverick-17B-128E-Instruct-FP8 llama4-scout",
    "- engine -": "nvidia/Llama-3_3-Nemotron-Super-49B-v1_5",
    "mistral mistral never": "Mistral-Nemo-Instruct-2407 Devstral-Small-2507 mlx-community/Mistral-Small-4bit",
    "mistral mistral off": "mistralai/Mistral-Small-4-119B-2603 mistral-small-2603 Mistral-Medium-3.5-128B",
    "mistral mistral always": "Magistral-Small-2509 Ministral-3-8B-Reasoning-2512",
    "gemma4 gemma4 off": "google/gemma-4-E4B-it gemma4:31b",
    "seed_oss seed_oss always": "ByteDance-Seed/Seed-OSS-36B-Instruct",
    "hy_v3 hy_v3 off": "tencent/Hy3 hy3-fp8",
    "glm47 glm45 on": "inclusionAI/Ling-3.0-flash",
    "mistral_large4 mistral always": "mistralai/Mistral-Large-4-1T-A52B",
    "- functools -": "fireworks-ai/llama-3-firefunction-v2 microsoft/Phi-4-mini-instruct phi4-mini:3.8b",
    "granite33 granite off": "ibm-granite/granite-3.3-8b-instruct granite-3.3:2b",
    "- step3 -": "stepfun-ai/step3 stepfun-ai/step3-fp8",
    "- gigachat35 -": "ai-sage/GigaChat3.5-432B-A28B ai-sage/GigaChat3.5-432B-A28B-Reasoning",
    "- hy_v4 -": "tencent/Hy4-preview Hy4-preview-FP8",
    "- iquest_q1 -": "IQuestLab/IQuest-Q1",
    "- plamo3 -": "pfnet/plamo-3-nict-8b-base",
    "- xing4_0 -": "XingChen-AGI/Xing4.0-29B-A4B",
    "- zaya -": "Zyphra/ZAYA1-8B",
    "- - -": """Kimi-Linear-48B-A3B-Instruct glm-4-9b-chat glm-4-6bit chatglm3-6b gemma-3-4b-it
        medgemma-4b-it codellama34b CodeLlama-34b-Instruct open_llama_3b Llama-2-7b-chat cogito-v1-preview-qwen-32B
        Starling-3.1 Orphy3-7B Phi-4-mini-reasoning""",
}

# From the registries of SGLang 1.0.1, vLLM 0.35.0 and Dynamo 1.6.1: every name that they have for these families.
TOOL_PARSERS = {
    "kimi_k2": "kimi_k2 kimi_k25",
    "kimi_k3": "kimi_k3 kimi-k3",
    "hermes": "hermes qwen qwen25 qwen3_json",
    "qwen3_coder": "qwen3_coder qwen3_xml qwen3 nemotron_nano",
    "deepseek_v3": "deepseekv3 deepseek_v3",
    "deepseek_v31": "deepseekv31 deepseek_v31 deepseek_v3_1",
    "deepseek_v32": "deepseekv32 deepseek_v32 deepseek_v3_2",
    "deepseek_v4": "deepseekv4 deepseek_v4 deepseek-v4",
    "deepseek_v41": "deepseekv41 deepseek_v41",
    "glm45": "glm glm45",
    "glm47": "glm47",
    "minimax_m2": "minimax-m2 minimax_m2",
    "minimax_m3": "minimax-m3 minimax_m3 minimax-m3-nom minimax_m3_nom",
    "harmony": "gpt-oss openai harmony",
    "llama3_json": "llama3 llama3_json llama4_json",
    "pythonic": "pythonic llama4_pythonic",
    "mistral": "mistral",
    "gemma4": "gemma4 gemma-4",
}
REASONING_PARSERS = {
    "kimi": "kimi",
    "kimi_k2": "kimi_k2 kimi_k25",
    "kimi_k3": "kimi_k3 kimi-k3",
    "qwen3": "qwen3",
    "qwen3_5": "qwen3_coder",
    "qwen3_thinking": "qwen3-thinking",
    "nemotron3": "nemotron_3 nemotron_v3 nemotron3 nemotron_nano",
    "deepseek_r1": "deepseek-r1 deepseek_r1",
    "deepseek_v31": "deepseek-v3 deepseek_v3 deepseek_v3_1",
    "deepseek_v32": "deepseek_v3_2",
    "deepseek_v4": "deepseek-v4 deepseek_v4 deepseekv4",
    "deepseek_v41": "deepseek-v41 deepseek_v41",
    "glm45": "glm45",
    "glm47": "glm47",
    "minimax_m2": "minimax minimax-append-think minimax_m2 minimax_m2_append_think minimax_append_think",
    "minimax_m3": "minimax-m3 minimax_m3",
    "harmony": "gpt-oss openai_gptoss gpt_oss",
    "mistral": "mistral",
    "gemma4": "gemma4 gemma-4",
    "think": "basic nemotron_deci",
}


def each(table):
    return [(name, meaning) for meaning, names in table.items() for name in names.split()]


@pytest.mark.parametrize(("model", "expected"), each(MODELS))
def test_a_models_name_selects_its_formats(model, expected):
    wiring = wiring_of(model)
    reasoning = CATALOG.reasoning_names.get(wiring.get("reasoning_parser"))
    thinking = wiring.get("native_thinking", reasoning.native_thinking if reasoning else "-")
    assert f"{wiring.get('reasoning_parser', '-')} {wiring.get('tool_parser', '-')} {thinking}" == expected


@pytest.mark.parametrize(("spelling", "name"), each(TOOL_PARSERS))
def test_tool_parser_spellings(spelling, name):
    assert CATALOG.tool_names[spelling].name == name


@pytest.mark.parametrize(("spelling", "name"), each(REASONING_PARSERS))
def test_reasoning_parser_spellings(spelling, name):
    assert CATALOG.reasoning_names[spelling].name == name


@pytest.mark.parametrize(
    ("model", "name"),
    [("Qwen/Qwen3-8B", "hermes"), ("Qwen/Qwen3.5-9B", "qwen3_coder"), ("acme/unknown", "qwen3_coder")],
)
def test_a_shared_spelling_means_the_format_that_the_model_has(model, name):
    assert plan("tool_parser qwen3", model=model).parse_options.syntax.calls.name == name

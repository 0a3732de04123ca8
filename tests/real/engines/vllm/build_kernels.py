"""Compile the few upstream CPU kernels a dense Llama needs (AVX2, no oneDNN, no Triton).
usage: build_kernels.py <unpacked vllm sdist> <output .so>"""

import pathlib
import re
import subprocess
import sys
import sysconfig

import torch

src, out = pathlib.Path(sys.argv[1]).resolve(), pathlib.Path(sys.argv[2]).resolve()
cpu = src / "csrc/cpu"
gen = cpu / "generate_cpu_attn_dispatch.py"
t = re.sub(r"(?m)^HEAD_DIMS_32 = .*", "HEAD_DIMS_32 = [64, 128]", gen.read_text())
t = re.sub(r"(?m)^HEAD_DIMS_16 = .*", "HEAD_DIMS_16 = []", t)
t = re.sub(r"(?m)^ISA_FOR_FP8 = .*", "ISA_FOR_FP8 = []", t)
gen.write_text(t)
subprocess.check_call([sys.executable, gen.name], cwd=cpu)
WANT = {
    "silu_and_mul",
    "gelu_and_mul",
    "gelu_tanh_and_mul",
    "gelu_tanh",
    "gelu_new",
    "gelu_fast",
    "gelu_quick",
    "rms_norm",
    "fused_add_rms_norm",
    "rotary_embedding",
    "cpu_has_amx_fp8",
    "cpu_attn_has_isa",
    "get_scheduler_metadata",
    "cpu_attn_reshape_and_cache",
    "cpu_attention_with_kv_cache",
    "compute_slot_mapping_kernel_impl",
    "init_cpu_memory_env",
    "gather_block_table_cpu",
    "compute_slot_mapping_cpu",
    "prepare_prefill_inputs_cpu",
    "get_prompt_logprobs_token_ids_cpu",
    "prepare_pos_seq_lens_cpu",
    "prepare_mrope_positions_cpu",
    "combine_sampled_and_draft_tokens_cpu",
    "post_update_cpu",
    "fused_gumbel_argmax",
    "greedy_argmax",
    "gumbel_sample_cpu",
    "apply_logit_bias_cpu",
}
head, body = (cpu / "torch_bindings.cpp").read_text().split("TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) {")
keep = [
    m[0]
    for m in re.finditer(r'ops\.(def|impl)\(\s*"(\w+).*?\);\n', body, re.S)
    if m[2] in WANT or (m[1] == "def" and "fp8_quant" in m[2])
]
(cpu / "mini_bindings.cpp").write_text(head + "TORCH_LIBRARY(_C, ops) {\n" + "".join(keep) + "}\n")
units = {
    "a": ["cpu_attn"],
    "b": [
        "activation",
        "layernorm",
        "pos_encoding",
        "utils",
        "cpu_isa",
        "block_table",
        "input_batch",
        "sampling_kernels",
        "mini_bindings",
    ],
}
T = pathlib.Path(torch.__file__).parent
flags = [
    "-std=c++20",
    "-O2",
    "-fPIC",
    "-fopenmp",
    "-mavx2",
    "-mf16c",
    "-mfma",
    "-w",
    "-DVLLM_CPU_EXTENSION",
    "-DVLLM_NUMA_DISABLED",
    "-DVLLM_STANDALONE_CPU_MRV2",
    f"-I{src}/csrc",
    f"-I{cpu}",
    f"-I{T}/include",
    f"-I{T}/include/torch/csrc/api/include",
    "-I" + sysconfig.get_paths()["include"],
]
jobs = []
for n, files in units.items():
    (cpu / f"unity_{n}.cpp").write_text("".join(f'#include "{f}.cpp"\n' for f in files))
    jobs.append(subprocess.Popen(["g++", *flags, "-c", f"unity_{n}.cpp", "-o", f"unity_{n}.o"], cwd=cpu))
statuses = [job.wait() for job in jobs]
if any(statuses):
    sys.exit("compile failed")
subprocess.check_call(
    [
        "g++",
        "-shared",
        "-fopenmp",
        "unity_a.o",
        "unity_b.o",
        f"-L{T}/lib",
        "-ltorch",
        "-ltorch_cpu",
        "-lc10",
        f"-Wl,-rpath,{T}/lib",
        "-o",
        str(out),
    ],
    cwd=cpu,
)

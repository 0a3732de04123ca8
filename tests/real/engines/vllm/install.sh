# The official wheel is built for CUDA, so this compiles the few CPU kernels that a dense model needs from the
# official sdist, and edits three lines so that x86 takes the Triton-free CPU runner that vLLM uses on Arm, and loads
# those kernels on a CPU that also has AVX-512. A fourth edit has PyTorch do top-k and top-p, which saves a kernel.
# Frontend, templates, scheduler, xgrammar, detokenizer and parsers are untouched. Needs g++ 12 and AVX2.
set -euo pipefail
release=0.36.0
sdist_sha256=bed160ade6d9683b1001be352e5c8f23a32173185044aca96a8d0f23223f369a
site=venv/lib/python3.11/site-packages
[[ -d venv ]] || "${PYTHON:-python3.11}" -m venv venv
venv/bin/pip install -q --no-deps --no-compile -r requirements.txt torch==2.13.0 "vllm==$release" \
    2> >(grep -v 'is ignored' >&2)
find "$site/vllm" -name '*.so' -size +5M -delete # CUDA kernels, never loaded here
sed -i 's/if cls.get_cpu_architecture() == CpuArchEnum.X86 and not HAS_TRITON:/if False:/
        s/if torch.cpu._is_avx512_supported():/if False:/
        s/return not HAS_TRITON and cls.get_cpu_architecture() != CpuArchEnum.X86/return not HAS_TRITON/' \
    "$site/vllm/platforms/cpu.py"
sed -i 's/return apply_top_k_top_p_cpu(logits, k, p/return apply_top_k_top_p_pytorch(logits, k, p, allow_cpu_sync=True/' \
    "$site/vllm/v1/sample/ops/topk_topp_sampler.py"

# `pip download` would try to build the sdist, so read its link from pip's index.
index=${PIP_INDEX_URL:-$(venv/bin/python -c 'from pip._internal.models.index import PyPI; print(PyPI.simple_url)')}
page=${index%/}/vllm/
link=$(curl -fsSL "$page" | grep -o "href=\"[^\"#]*vllm-$release.tar.gz" | sed -n '1s/href="//p')
curl -fsSL -o sdist.tgz "$(venv/bin/python -c 'import sys, urllib.parse as u; print(u.urljoin(*sys.argv[1:]))' "$page" "$link")"
echo "$sdist_sha256  sdist.tgz" | sha256sum -c --quiet
mkdir -p sdist
tar xzf sdist.tgz -C sdist --strip-components=1 "vllm-$release/csrc"
venv/bin/python build_kernels.py sdist "$site/vllm/_C_AVX2.abi3.so"
rm -rf sdist sdist.tgz
venv/bin/python make_tiny.py models

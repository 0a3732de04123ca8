# usage: serve.sh PORT MODEL [flags...]
port=$1 model=$2; shift 2
unset PYTHONDONTWRITEBYTECODE
export VLLM_TARGET_DEVICE=cpu VLLM_NO_USAGE_STATS=1 DO_NOT_TRACK=1 VLLM_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo HF_HUB_OFFLINE=1
export TORCHDYNAMO_DISABLE=1 VLLM_CACHE_ROOT=$PWD/cache PYTHONPATH=$PWD/plug:$PWD/site OMP_NUM_THREADS=1 VLLM_CPU_OMP_THREADS_BIND=nobind
export VLLM_ENABLE_V1_MULTIPROCESSING=0 VLLM_CPU_KVCACHE_SPACE=1
exec ../vllm/venv/bin/python -m vllm.entrypoints.openai.api_server --model "models/$model" \
    --host 127.0.0.1 --port "$port" --enforce-eager --max-model-len 2048 --max-num-batched-tokens 65536 --max-num-seqs 32 \
    --dtype float32 --block-size 32 --distributed-executor-backend uni --worker-cls hfworker.Worker \
    --middleware unmerged.Patch "$@"

# usage: serve.sh PORT MODEL [flags...]
port=$1 model=$2; shift 2
export SGLANG_USE_CPU_ENGINE=1 PYTHONPATH=$PWD/shim:$PWD/site OMP_NUM_THREADS=1 TORCHDYNAMO_DISABLE=1
export GLOO_SOCKET_IFNAME=lo SGLANG_HOST_IP=127.0.0.1 HF_HUB_OFFLINE=1
unset PYTHONDONTWRITEBYTECODE
rm -f "$port.store"
export SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE=file://$PWD/$port.store
exec ../sglang/venv/bin/python -m sglang.launch_server --model-path "models/$model" --host 127.0.0.1 --port "$port" \
    --nccl-port $((port + 50)) --device cpu --attention-backend torch_native --dtype float32 \
    --disable-overlap-schedule --sleep-on-idle --context-length 4096 --max-total-tokens 16384 \
    --max-running-requests 32 --mem-fraction-static 0.9 --skip-server-warmup "$@"

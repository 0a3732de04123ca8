#!/usr/bin/env bash
# Installs the committed tree from a wheel and from a git URL, outside the checkout, and uses each install.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"${PYTHON:-python3}" -m venv tools
tools/bin/pip wheel -q --no-deps -w wheel "git+file://$root"
for source in wheel/*.whl "git+file://$root"; do
    "${PYTHON:-python3}" -m venv --clear --without-pip env
    tools/bin/pip --python env/bin/python install -q "$source"
    env/bin/sidecar check "$root/examples/kimi-sglang.rules"
    env/bin/sidecar demo | grep "tool call  get_weather" >/dev/null
    size=$(du -sm env | cut -f1)
    echo "installed from ${source%%[/:]*}: $size MB"
    ((size < 70)) # half of it is two compiled libraries, jsonschema-rs and uvloop, which grow with their releases
done

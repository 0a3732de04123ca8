# The official wheel, unedited. --no-deps leaves out several GB of CUDA kernels; the list is what a text model needs.
set -euo pipefail
[[ -d venv ]] || "${PYTHON:-python3.11}" -m venv venv
venv/bin/pip install -q --no-deps --no-compile -r requirements.txt 2> >(grep -v 'is ignored' >&2)
venv/bin/python make_tiny.py models/tiny-kimi 500
venv/bin/python make_puppet.py >puppet.txt

#!/usr/bin/env bash
# Installs Python and the named packages into .tools/python, unless they are there: from conda-forge if micromamba is on PATH, else with pip.
# Usage: scripts/python.sh httpx 'openai==2.*'
set -euo pipefail
cd "$(dirname "$0")/.."
prefix=$PWD/.tools/python
pip=("$prefix/bin/python" -m pip install --quiet --root-user-action ignore)

"${pip[@]}" --no-index "$@" 2>/dev/null && exit 0
echo "installing $* into .tools/python" >&2
if command -v micromamba >/dev/null && [ ! -f "$prefix/pyvenv.cfg" ]; then
	[ -d "$prefix/conda-meta" ] && verb=install || verb=create
	micromamba "$verb" --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge python=3.12 pip "$@"
else
	[ -x "$prefix/bin/python" ] || { scripts/apt.sh python3-venv && python3 -m venv "$prefix"; }
	"${pip[@]}" "$@"
fi

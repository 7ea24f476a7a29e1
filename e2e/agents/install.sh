#!/usr/bin/env bash
# Installs the SDKs and HTTP libraries for Python and JavaScript, and the linters, and then capsync's clients as a user would.
set -euo pipefail
cd "$(dirname "$0")/../.."
python=$PWD/.tools/python

scripts/apt.sh node npm
if ! "$python/bin/python" -c 'import aiohttp, anthropic, boto3, langchain_openai, mypy, requests' 2>/dev/null; then
	rm -rf "$python"
	if command -v micromamba >/dev/null; then
		micromamba create --quiet --yes --prefix "$python" --override-channels --channel conda-forge python=3.12 pip setuptools openai=2 anthropic=1 langchain-openai=1 aiohttp boto3 requests mypy=1 ruff
	else
		scripts/apt.sh python3-venv
		python3 -m venv "$python"
		"$python/bin/pip" install --quiet 'setuptools>=70.1' 'openai==2.*' 'anthropic==1.*' 'langchain-openai==1.*' aiohttp boto3 requests 'mypy==1.*' ruff
	fi
fi
"$python/bin/python" -m pip install --quiet --no-index --no-build-isolation --force-reinstall --root-user-action ignore ./clients/python
npm ci --prefix e2e/agents --ignore-scripts --no-audit --no-fund

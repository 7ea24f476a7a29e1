#!/usr/bin/env bash
# Installs the SDKs and HTTP libraries for Python and JavaScript, and the linters, and then capsync's clients as a user would.
set -euo pipefail
cd "$(dirname "$0")/../.."

scripts/apt.sh git node npm
scripts/python.sh 'setuptools>=70.1' 'openai==2.*' 'anthropic==1.*' 'langchain-openai==1.*' aiohttp boto3 requests 'mypy==1.*' ruff
.tools/python/bin/python -m pip install --quiet --no-index --no-deps --no-build-isolation --force-reinstall --root-user-action ignore ./clients/python
npm ci --prefix e2e/agents --ignore-scripts --no-audit --no-fund

#!/usr/bin/env bash
# Installs LiteLLM, OpenAI's SDK and Redis into .tools/rivals. Only the benchmark needs them.
set -euo pipefail
cd "$(dirname "$0")/../.."
prefix=$PWD/.tools/rivals

[ -x "$prefix/bin/redis-server" ] && exit
command -v micromamba >/dev/null || {
	echo "install micromamba, which brings LiteLLM from conda-forge, and run this again" >&2
	exit 1
}
micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge python=3.12 litellm=1.82 openai=2 redis-py redis-server

#!/usr/bin/env bash
# Installs the limiters that the interop tests run behind: nginx, Traefik and express-rate-limit.
set -euo pipefail
cd "$(dirname "$0")/../.."
export PATH="$PATH:/usr/sbin"

scripts/apt.sh nginx node npm
scripts/tools.sh consul traefik
npm ci --prefix e2e/interop/express --ignore-scripts --no-audit --no-fund

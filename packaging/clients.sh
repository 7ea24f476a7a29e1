#!/usr/bin/env bash
# Builds the Python client's wheel and the JavaScript client's tarball.
# Usage: packaging/clients.sh OUT_DIR
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
out=$(cd "$1" && pwd)
"$root/scripts/apt.sh" node npm
"$root/scripts/python.sh" 'setuptools>=70.1'

# setuptools builds beside its source, and would pack what an earlier build left there.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -R "$root"/clients/python/{pyproject.toml,capsync} "$work"
"$root/.tools/python/bin/python" -m pip wheel --quiet --no-index --no-deps --no-build-isolation --wheel-dir "$out" "$work"
npm pack --silent --pack-destination "$out" "$root/clients/js" >/dev/null

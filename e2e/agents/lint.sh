#!/usr/bin/env bash
# Lints and type-checks the clients for Python and JavaScript, the programs that test them, and the status page. Run install.sh first.
set -euo pipefail
cd "$(dirname "$0")/../.."
PATH=$PWD/.tools/python/bin:$PWD/e2e/agents/node_modules/.bin:$PATH
python=(clients/python/capsync e2e/agents/testdata/*.py e2e/rivals/*.py)
tsc=(tsc --strict --allowJs --checkJs --skipLibCheck --target es2022 --module nodenext --typeRoots e2e/agents/node_modules/@types --types node)

ruff check --no-cache --config clients/python/pyproject.toml "${python[@]}"
ruff format --no-cache --config clients/python/pyproject.toml --diff "${python[@]}"
mypy --strict --cache-dir .tools/mypy "${python[@]}"

eslint --config e2e/agents/eslint.config.mjs clients/js e2e/agents/testdata internal/api/page
tsc --strict --allowJs --checkJs --skipLibCheck --target es2022 --noEmit internal/api/page/app.js
"${tsc[@]}" --noEmit e2e/agents/testdata/*.mjs
# TypeScript reads no comments in an installed package, so the types are shipped in a file made from them.
"${tsc[@]}" --declaration --emitDeclarationOnly --outDir bin/types clients/js/capsync.js
diff -u clients/js/capsync.d.ts bin/types/capsync.d.ts || {
	echo "clients/js/capsync.d.ts is out of date: copy bin/types/capsync.d.ts over it" >&2
	exit 1
}

#!/usr/bin/env bash
# Builds a tarball, a .deb and an .rpm for each architecture, and the clients' packages, with their checksums.
# Usage: [VERSION=1.2.3] [ARCHES="amd64 arm64"] [MAINTAINER=…] packaging/build.sh [OUT_DIR]
set -euo pipefail
umask 022

root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${1:-$root/dist}"
out=$(cd "${1:-$root/dist}" && pwd)
cd "$root"
scripts/tools.sh nfpm
export PATH="$PATH:$root/.tools/bin"

# The version is the last tag, and how far past it the commit is: each sorts after the one before.
if [ -z "${VERSION:-}" ]; then
	if described=$(git describe --tags --match 'v[0-9]*' 2>/dev/null); then
		VERSION=$(sed -E 's/-([0-9]+)-g([0-9a-f]+)$/+\1.g\2/' <<<"$described")
	elif commits=$(git rev-list --count HEAD 2>/dev/null); then
		VERSION=0.0.0+$commits.g$(git rev-parse --short HEAD)
	else
		VERSION=0.0.0
	fi
fi
# To dpkg and rpm, a pre-release is what follows a tilde.
VERSION=$(tr - '~' <<<"${VERSION#v}")
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export VERSION SOURCE_DATE_EPOCH MAINTAINER=${MAINTAINER:-The capsync project}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# build OUTPUT makes a static binary for $GOOS and $GOARCH.
build() { CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o "$1" ./cmd/capsync; }

common=$work/common
mkdir -p "$common"/{completions,share,doc}
build "$work/native"
"$work/native" man "$common/man"
gzip -9n "$common"/man/*
for shell in bash zsh fish; do
	"$work/native" completion $shell >"$common/completions/capsync.$shell"
done
cp -R packaging/{capsync.hcl,capsync.env,systemd} "$common"
cp -R config.hcl.example packaging/{consul,coredns,etcd,grafana,haproxy,nginx,prometheus} "$common/share"
find "$common/share" -name '*_test.*' -delete
cp -R README.md CHANGELOG.md docs "$common/doc"
cp -R packaging/scripts "$work"

mkdir "$work/clients"
packaging/clients.sh "$work/clients"
cp "$work"/clients/* "$out"
files=()
for file in "$work"/clients/*; do files+=("${file##*/}"); done
for arch in ${ARCHES:-amd64 arm64}; do
	name=capsync_${VERSION}_linux_$arch
	cp -R "$common" "$work/$name"
	GOOS=linux GOARCH=$arch build "$work/$name/capsync"
	tar -C "$work" --owner=0 --group=0 --numeric-owner -czf "$out/$name.tar.gz" "$name"
	for format in deb rpm; do
		(cd "$work/$name" && ARCH=$arch nfpm package --config "$root/packaging/nfpm.yaml" --packager $format --target "$out/$name.$format")
	done
	files+=("$name".{tar.gz,deb,rpm})
done
cd "$out"
{ sha256sum "${files[@]}" 2>/dev/null || shasum -a 256 "${files[@]}"; } >SHA256SUMS

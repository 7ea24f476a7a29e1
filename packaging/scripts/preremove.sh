#!/bin/sh
# Runs before a removal, which dpkg calls "remove" and rpm 0, and before an upgrade.
set -e

case $1 in
remove | 0) ;;
*) exit 0 ;;
esac

systemctl disable capsync.service 2>/dev/null || true
systemctl stop capsync.service 2>/dev/null || exit 0
# Only now: a stop that fails starts this unit, which would go on trying with no binary.
systemctl stop capsync-cleanup.service 2>/dev/null || true

# A stop leaves the verdicts if the daemon was dead, or on_daemon_loss is "withhold".
# With capsync gone, nothing would ever take them back.
if [ -e "${DPKG_ROOT:-}/var/lib/capsync/started.hcl" ]; then
	systemd-run --quiet --wait --pipe --collect --uid=capsync \
		--property=EnvironmentFile=-/etc/default/capsync \
		--property=BindReadOnlyPaths=/var/lib/capsync/started.hcl:/etc/capsync/capsync.hcl \
		/usr/bin/capsync cleanup --config /etc/capsync/capsync.hcl ||
		echo "capsync did not clean up. If no other daemon guards this registry, run 'capsync cleanup' from another machine." >&2
fi

//go:build package

package ops

import (
	"debug/elf"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
)

func TestPackages(t *testing.T) {
	dist := t.TempDir()
	succeed(t, []string{"VERSION=v1.2.3-rc1", "ARCHES=amd64 arm64"}, "../../packaging/build.sh", dist)
	name := func(arch string) string { return "capsync_1.2.3~rc1_linux_" + arch }
	native := filepath.Join(dist, name(runtime.GOARCH))

	t.Run("checksums", func(t *testing.T) {
		if said := succeed(t, []string{"LC_ALL=C"}, "sh", "-c", `cd "$0" && sha256sum -c SHA256SUMS`, dist); strings.Count(said, ": OK") != 8 {
			t.Errorf("want six packages of the daemon and two of the clients in:\n%s", said)
		}
	})

	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		t.Run("the tarball's binary is static for "+arch, func(t *testing.T) {
			dir := t.TempDir()
			succeed(t, nil, "tar", "-xzf", filepath.Join(dist, name(arch)+".tar.gz"), "-C", dir)
			binary := testbed.Must(elf.Open(filepath.Join(dir, name(arch), "capsync")))
			defer binary.Close()
			dynamic := slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
			if binary.Machine != machine || dynamic {
				t.Errorf("machine %v, dynamic %v", binary.Machine, dynamic)
			}
		})
	}

	contents := []string{
		packagedBinary, packagedConfig, startedLink, "/etc/default/capsync",
		"/usr/lib/systemd/system/capsync.service", "/usr/lib/systemd/system/capsync-cleanup.service", "/usr/lib/sysusers.d/capsync.conf",
		"/usr/share/man/man1/capsync.1.gz", "/usr/share/man/man1/capsync-cleanup.1.gz",
		"/bash-completion/completions/capsync", "/_capsync", "/capsync.fish",
		"/usr/share/capsync/haproxy/reports.cfg", "/usr/share/capsync/nginx/reports.conf", "/usr/share/capsync/grafana/dashboard.json",
		"/usr/share/capsync/config.hcl.example", "/usr/share/capsync/prometheus/alerts.yml", "/usr/share/doc/capsync/docs/operations.md",
	}
	t.Run("rpm", func(t *testing.T) {
		query := []string{"rpm", "--dbpath", t.TempDir(), "--query", "--package", native + ".rpm"}
		testbed.WantText(t, succeed(t, nil, append(query, "--queryformat", "[%{FILENAMES} %{FILEFLAGS:fflags}\n]")...), append(contents, packagedConfig+" cn")...)
		testbed.WantText(t, succeed(t, nil, append(query, "--scripts")...), "try-restart", "capsync cleanup")
	})
	t.Run("deb", func(t *testing.T) {
		testbed.WantText(t, succeed(t, nil, "dpkg-deb", "--contents", native+".deb"), contents...)
		testInstallUpgradeRemove(t, native+".deb")
	})
}

// testInstallUpgradeRemove has dpkg run the package's scripts in a folder of
// its own. The programs with which they would change the machine only take notes.
func testInstallUpgradeRemove(t *testing.T, deb string) {
	root, stubs := t.TempDir(), t.TempDir()
	notes := filepath.Join(stubs, "notes")
	for _, program := range []string{"systemctl", "systemd-run", "systemd-sysusers", "useradd", "chgrp"} {
		testbed.WriteFile(t, filepath.Join(stubs, program), "#!/bin/sh\necho "+program+` "$@" >>'`+notes+"'\n", 0o755)
	}
	testbed.WriteFile(t, filepath.Join(stubs, "getent"), "#!/bin/sh\nexit 2\n", 0o755)
	testbed.WriteFile(t, root+"/var/lib/dpkg/status", "", 0o644)
	dpkg := func(args ...string) (calls string) {
		testbed.WriteFile(t, notes, "", 0o644)
		succeed(t, []string{"PATH=" + stubs + ":" + os.Getenv("PATH")}, append([]string{
			"dpkg", "--root", root, "--log", root + "/dpkg.log", "--force-script-chrootless,not-root,bad-path",
		}, args...)...)
		return testbed.ReadFile(notes)
	}

	testbed.WantText(t, dpkg("--install", deb), "systemd-sysusers capsync.conf", "chgrp capsync "+root+"/etc/capsync")
	binary, config := root+packagedBinary, root+packagedConfig
	testbed.WantText(t, succeed(t, nil, binary, "version"), "capsync 1.2.3~rc1")
	wantGuarding(t, binary, "run", "--config", config)

	const edited = `service "mine" {}`
	testbed.WriteFile(t, config, edited, 0o644)
	testbed.WriteFile(t, root+"/var/lib/capsync/started.hcl", edited, 0o600)
	calls := dpkg("--install", deb)
	testbed.WantText(t, calls, "systemctl try-restart capsync.service")
	if strings.Contains(calls, "stop") || strings.Contains(calls, "cleanup") {
		t.Errorf("an upgrade handed routing back:\n%s", calls)
	}
	testbed.WantText(t, testbed.ReadFile(config), edited)

	counts := testbed.WriteFile(t, root+"/var/lib/capsync/counts", "", 0o600)
	testbed.WantText(t, dpkg("--remove", "capsync"), "systemctl stop capsync.service\nsystemctl stop capsync-cleanup.service\n", "capsync cleanup --purge --config")
	testbed.WantText(t, testbed.ReadFile(config), edited)
	if left := testbed.Must(filepath.Glob(root + "/var/lib/capsync/*")); !slices.Equal(left, []string{counts}) {
		t.Errorf("a removal left %q, want the state and no copy of the config", left)
	}
	dpkg("--purge", "capsync")
	if _, err := os.Stat(root + "/var/lib/capsync"); err == nil {
		t.Error("the state outlived a purge")
	}
}

// The working tree becomes a tagged git repository, which stands in for the module's own URL.
func TestPackageByGoInstallFromGit(t *testing.T) {
	const module = "github.com/capsync/capsync"
	repo, gopath := filepath.Join(t.TempDir(), "capsync.git"), t.TempDir()
	gitEnv := []string{"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file"}
	succeed(t, gitEnv, "git", "init", "--quiet", "--bare", repo)
	for _, args := range [][]string{{"add", "--all"}, {"commit", "--quiet", "--message", "Snapshot"}, {"tag", "v0.0.1"}} {
		succeed(t, gitEnv, append([]string{
			"git", "-C", testbed.Must(testbed.Root()), "--git-dir", repo, "--work-tree", ".", "-c", "user.name=test", "-c", "user.email=test@example.invalid",
		}, args...)...)
	}

	// The other modules come from this machine's cache, into which the made-up release must not get.
	succeed(t, nil, "go", "mod", "graph")
	succeed(t, nil, "go", "list", "-deps", module+"/cmd/capsync")
	cache := strings.TrimSpace(succeed(t, nil, "go", "env", "GOMODCACHE"))
	compiler := filepath.Join(strings.TrimSpace(succeed(t, nil, "go", "env", "GOROOT")), "bin", "go")
	succeed(t, append(gitEnv,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repo+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
		"GOPROXY=file://"+cache+"/cache/download", "GONOPROXY="+module, "GOSUMDB=off", "GOTOOLCHAIN=local",
		"GOMODCACHE="+gopath+"/mod", "GOBIN="+gopath+"/bin", "GOFLAGS=-modcacherw -trimpath", "CGO_ENABLED=0",
	), compiler, "install", module+"/cmd/capsync@v0.0.1")

	binary := gopath + "/bin/capsync"
	testbed.WantText(t, succeed(t, nil, binary, "version"), "capsync v0.0.1")
	wantGuarding(t, binary, "run")
}

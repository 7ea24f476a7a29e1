package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/testbed"
)

func folder(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		testbed.Must(0, os.MkdirAll(filepath.Dir(path), 0o755))
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			testbed.Must(0, os.Symlink(target, path))
		} else {
			write(t, path, content)
		}
	}
	return dir
}

func TestAFolderIsReadAsOneFile(t *testing.T) {
	want := load(t, `log_level = "warn"
consul { token = "s3cret" }
defaults { hold = "9s" }
service "b" {}
service "a" { observe = true }
service "*" {}`)
	dir := folder(t, map[string]string{
		"10-b.hcl":  "\ufeffservice \"b\" {}\r\nlog_level = \"warn\" # no line end",
		"20-a.JSON": `{"service": {"a": {"observe": true}}}`,
		"30.hcl":    "# nothing yet",
		"token":     "s3cret\n",
		// As Kubernetes mounts a ConfigMap.
		"..2026_01_01/99.hcl": "service \"*\" {}\ndefaults { hold = \"9s\" }\nconsul { token = file(\"token\") }",
		"..data":              "-> ..2026_01_01",
		"99.hcl":              "-> ..data/99.hcl",

		"10-b.hcl~": "}", "10-b.hcl.bak": "}", "#10-b.hcl#": "}", ".10-b.hcl.swp": "}", "._10-b.hcl": "}", ".#10-b.hcl": "-> nowhere",
		"10-b.hcl.dpkg-old": "}", "README.md": "}", "old.hcl/x.hcl": "}",
	})
	for _, path := range []string{dir, dir + "/", filepath.Join(folder(t, map[string]string{"link": "-> " + dir}), "link")} {
		wantEqual(t, path, testbed.Must(config.Load(path)), want)
		wantEqual(t, "token", testbed.Must(config.LoadShared(path)).Consul.Token, "s3cret")
	}
}

func TestAFolderHasItsFaultsInTheRightFiles(t *testing.T) {
	for _, c := range []struct{ a, b, want string }{
		{"\n\nlog_levl = 1", "servce = 1", `a.hcl:3:1: Unknown setting "log_levl". Did you mean "log_level"?` + "\n" + `b.hcl:1:1: Unknown setting "servce". Did you mean "service"?`},
		{"service \"a\" {", "}", "a.hcl:1:13: Unclosed"},
		{"\nconsul {}", "consul {}", "b.hcl:1:1: Only one consul block is allowed here, and a.hcl:2 has one"},
		{"defaults {}", "\ndefaults {}", "b.hcl:2:1: Only one defaults block is allowed here, and a.hcl:1 has one"},
		{`log_level = "warn"`, `log_level = "info"`, `b.hcl:1:1: Duplicate argument: Argument "log_level" was already set at a.hcl:1,`},
		{`service "x" {}`, `service "x" {}`, `b.hcl:1:1: service "x" is there twice: merge this block with the one on a.hcl:1`},
		{"consul {}", `data_dir = "."`, "b.hcl:1:1: data_dir: it is the config folder"},
		{"consul {}", " \n", "read config: b.hcl is empty"},
		{"consul {}", "-> nowhere", "read config: open b.hcl: no such file"},
	} {
		dir := folder(t, map[string]string{"a.hcl": c.a, "b.hcl": c.b})
		_, err := config.Load(dir)
		if got := strings.ReplaceAll(fmt.Sprint(err), dir+"/", ""); !strings.HasPrefix(got, c.want) {
			t.Errorf("%q and %q:\n got %s\nwant %s", c.a, c.b, got, c.want)
		}
	}
}

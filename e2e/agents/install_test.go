//go:build interop

package agents

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
)

// Each of these makes the raw request of a pair, with nothing of the checkout. It takes the call as its argument.
const (
	installedPython = `import capsync, json, os, sys
assert capsync.__file__.startswith(os.getcwd()) and os.path.exists("capsync/py.typed"), capsync.__file__
call = json.loads(sys.argv[1])
http = capsync.Capsync(call["endpoints"], address=call["address"], token=call["token"]).http_client(call["service"])
print(http.post(call["url"], content=call["body"]).text)`
	installedJS = `import {Capsync} from "capsync";
const {endpoints, address, token, service, url, body} = JSON.parse(process.argv[1]);
const response = await new Capsync({endpoints, address, token}).fetch({service})(url, {method: "POST", body});
console.log(await response.text());`
)

func runIn(t *testing.T, dir string, argv ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", argv, err, out)
	}
	return string(out)
}

func TestClientsInstallOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	root, dist, repo := testbed.Must(testbed.Root()), t.TempDir(), filepath.Join(t.TempDir(), "capsync.git")
	runIn(t, root, "packaging/clients.sh", dist)
	// The working tree becomes a git repository, which stands in for the project's URL.
	runIn(t, root, "git", "init", "--quiet", "--bare", repo)
	git := []string{"git", "--git-dir", repo, "--work-tree", ".", "-c", "user.name=test", "-c", "user.email=test@example.invalid"}
	runIn(t, root, append(git, "add", "--all")...)
	runIn(t, root, append(git, "commit", "--quiet", "--message", "Snapshot")...)
	fromTheManual := func(command string) string {
		_, source, _ := strings.Cut(testbed.Shipped("docs/agents.md"), "`"+command+` "`)
		source, _, _ = strings.Cut(source, `"`)
		return strings.Replace(source, "https://github.com/capsync/capsync", "file://"+repo, 1)
	}
	built := func(pattern string) string { return strings.Join(testbed.Must(filepath.Glob(dist+pattern)), " ") }

	interpreter := testbed.Must(filepath.Abs(python))
	pip := []string{interpreter, "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--target", "."}
	npm := []string{"npm", "install", "--prefix", ".", "--offline", "--no-audit", "--no-fund"}
	inPython, inJS := []string{interpreter, "-c", installedPython}, []string{"node", "--input-type=module", "--eval", installedJS}
	for name, tc := range map[string]struct{ install, program []string }{
		"the wheel":    {append(pip, built("/*.whl")), inPython},
		"pip from git": {append(pip, fromTheManual("pip install")), inPython},
		"the tarball":  {append(npm, built("/*.tgz")), inJS},
		"npm from git": {append(npm, fromTheManual("npm install")), inJS},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			runIn(t, dir, tc.install...)
			p := newPair(t, func(t *testing.T, c call) outcome {
				return outcome{Text: runIn(t, dir, append(tc.program, string(testbed.Must(json.Marshal(c))))...)}
			}, "raw", "")
			p.answered()
			p.ended(p.stated())
		})
	}
}

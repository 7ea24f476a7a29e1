package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
)

func TestTheManualsGoNamesCompile(t *testing.T) {
	t.Parallel()
	vet := exec.Command("go", "vet", testbed.Must(filepath.Abs("testdata/programs/names.go")))
	vet.Dir = source()
	if out, err := vet.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestTheManualsPythonAndJavaScriptNamesWork(t *testing.T) {
	t.Parallel()
	clients := testbed.Must(filepath.Abs(source() + "/clients"))
	for interpreter, program := range map[string]string{"../../.tools/python/bin/python": "names.py", "node": "names.mjs"} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			d := capsyncbed.StartReady(t, inDataDir(t).config+regexp.MustCompile(`endpoint "[bc]".*`).ReplaceAllString(spender, ""))
			cmd := exec.CommandContext(t.Context(), interpreter, "testdata/programs/"+program)
			cmd.Env = append(os.Environ(), "CAPSYNC_ADDR="+d.Addr, "PYTHONDONTWRITEBYTECODE=1", "PYTHONPATH="+clients+"/python", "CLIENT_JS="+clients+"/js/capsync.js")
			if out, err := cmd.CombinedOutput(); err != nil || !strings.HasSuffix(string(out), "http://127.0.0.1:1/a k\nno room\n") {
				t.Fatalf("%v\n%s", err, out)
			}
			if fits, not := takers(t, d, `"usd": 96`), takers(t, d, `"usd": 97`); fits != `["a"]` || not != `[]` {
				t.Errorf("it did not spend $4: $96 is granted on %s, and $97 on %s", fits, not)
			}
		})
	}
}

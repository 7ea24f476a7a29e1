package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/tools/txtar"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/limited"
)

func TestCommandsAndFlagsStay(t *testing.T) {
	facts := append(commandFacts(t, "capsync"), commandFacts(t, "capsync man")...)
	keepsFacts(t, current, "flags.txt", func() []string { return facts })
}

// commandFacts reads the flags of a command, and of those below it, from its help.
func commandFacts(t *testing.T, command string) []string {
	help := run(t, append(strings.Fields(command)[1:], "--help")...)
	facts := []string{command}
	for _, m := range regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)( \S+)?  .*?( \(default [^$ ]+\))?$`).FindAllStringSubmatch(help, -1) {
		for _, name := range strings.Fields(m[1] + " " + m[2]) {
			fact := command + " " + name
			if m[3] != "" {
				fact += " VALUE"
			}
			facts = append(facts, fact, fact+m[4])
		}
	}
	_, list, _ := strings.Cut(help, "Available Commands:\n")
	list, _, _ = strings.Cut(list, "\n\n")
	for line := range strings.Lines(list) {
		facts = append(facts, commandFacts(t, command+" "+strings.Fields(line)[0])...)
	}
	return facts
}

func TestProbeReportKeepsItsFields(t *testing.T) {
	report := run(t, "probe", "--json", limited.Start(t, limited.Config{}).URL(limited.ProbePath))
	keepsFacts(t, current, "probe-json.txt", func() []string { return shape("probe", report) })
}

// The fixture is every config that the release shipped or showed in its manual, and one with every key.
func TestReleasedConfigsLoad(t *testing.T) {
	archive := fixture(current, "configs.txtar", func() []byte {
		var a txtar.Archive
		for _, path := range []string{"config.hcl.example", "packaging/capsync.hcl", "internal/config/testdata/full.hcl"} {
			a.Files = append(a.Files, txtar.File{Name: filepath.Base(path), Data: testbed.Must(os.ReadFile(filepath.Join(*release, path)))})
		}
		for _, page := range append(testbed.Must(filepath.Glob(*release+"/docs/*.md")), *release+"/README.md") {
			for i, m := range regexp.MustCompile("(?ms)^[ \t]*```hcl[ \t]*\n(.*?)^[ \t]*```").FindAllSubmatch(testbed.Must(os.ReadFile(page)), -1) {
				a.Files = append(a.Files, txtar.File{Name: fmt.Sprintf("%s-%d.hcl", strings.TrimSuffix(filepath.Base(page), ".md"), i+1), Data: m[1]})
			}
		}
		return txtar.Format(&a)
	})
	ca, dir := testbed.NewCA(t), t.TempDir()
	cert, key := ca.Issue(t, "stand-in")
	secret, jwks := filepath.Join(dir, "secret"), filepath.Join(dir, "keys.json")
	must(os.WriteFile(secret, []byte("stand-in\n"), 0o600))
	run(t, "receipt", "keygen", "--key", filepath.Join(dir, "key.json"), "--jwks", jwks)
	standIns := map[string]string{"ca_file": ca.File, "cert_file": cert, "key_file": key, "token_file": secret, "jwks_file": jwks}

	for _, file := range txtar.Parse(archive).Files {
		t.Run(file.Name, func(t *testing.T) {
			source := regexp.MustCompile(`\b(env|file)\("[^"]*"\)`).ReplaceAllLiteralString(string(file.Data), fmt.Sprintf("file(%q)", secret))
			for setting, path := range standIns {
				source = regexp.MustCompile(setting+` *= *(file\()?"[^"]*"\)?`).ReplaceAllLiteralString(source, fmt.Sprintf("%s = %q", setting, path))
			}
			path := filepath.Join(dir, "capsync.hcl")
			must(os.WriteFile(path, []byte(source), 0o600))
			run(t, "validate", "--config", path)
		})
	}
}

// The private keys in the fixture were made for it, and guard nothing.
func TestReleasedKeysAndReceiptsOpen(t *testing.T) {
	eachRelease(t, "receipts.txtar", keysAndReceiptsOpen)
}

func keysAndReceiptsOpen(t *testing.T, of string) {
	algorithms := []string{"EdDSA", "ES256"}
	sign := func(alg string) string {
		return run(t, "receipt", "sign", "--key", alg+".json", "--sub", "n1/api-1", "--nonce", "n", "--tier", "free", "--quota", "requests=120/1000@30s")
	}
	run(t, "version") // builds the binary, which can't be done from another folder
	testdata := testbed.Must(os.Getwd())
	archive := fixture(of, "receipts.txtar", func() []byte {
		t.Chdir(t.TempDir())
		defer t.Chdir(testdata)
		a := txtar.Archive{Files: []txtar.File{{Name: "signed-at", Data: []byte(time.Now().UTC().Format(time.RFC3339))}}}
		for _, alg := range algorithms {
			run(t, "receipt", "keygen", "--alg", alg, "--key", alg+".json", "--jwks", "keys.json")
			a.Files = append(a.Files, txtar.File{Name: alg + ".json", Data: testbed.Must(os.ReadFile(alg + ".json"))}, txtar.File{Name: alg + ".jws", Data: []byte(sign(alg))})
		}
		a.Files = append(a.Files, txtar.File{Name: "keys.json", Data: testbed.Must(os.ReadFile("keys.json"))})
		return txtar.Format(&a)
	})
	t.Chdir(unpack(t, archive))
	signedAt := strings.TrimSpace(testbed.ReadFile("signed-at"))
	run(t, "receipt", "keygen", "--key", "next.json", "--jwks", "keys.json") // a rotation keeps the released keys
	var facts []string
	for _, alg := range algorithms {
		verify := []string{"receipt", "verify", "--json", "--jwks", "keys.json", "--sub", "n1/api-1", "--nonce", "n"}
		facts = append(facts, values(run(t, append(verify, "--at", signedAt, alg+".jws")...))...)
		run(t, append(verify, strings.TrimSpace(sign(alg)))...)
	}
	t.Chdir(testdata)
	keepsFacts(t, of, "receipt-json.txt", func() []string { return facts })
}

package manual

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// walkthroughs runs the sh block of a page that holds some text. Each is given the block's commands, of which it knows the number.
var walkthroughs = []struct {
	page, holding string
	commands      int
	follow        func(s *shell, commands []string)
}{
	{"README.md", "capsync.hcl", 2, func(s *shell, c []string) {
		s.registerAPI()
		s.save("capsync.hcl", "README.md", `service "api"`)
		s.run(c[0])
		s.awaitDNS(s.roomy)
		s.daemon.AwaitText(s, "/v1/status", "low_headroom")
		s.run(c[1], "api-1", "api-2", "withhold")
	}},
	{"README.md", "llm.hcl", 2, func(s *shell, c []string) {
		url := limited.Start(s, limited.Config{}).URL("")
		s.swaps = append(s.swaps, "https://api.openai.com", url, "https://acme.openai.azure.com", url)
		s.save("llm.hcl", "README.md", `service "gpt-4o"`)
		s.run(c[0])
		s.run(c[1], url, "proceed")
	}},
	{"docs/api.md", "capsync route", 2, func(s *shell, c []string) {
		s.guardAPI()
		s.run(c[0], "api-1", "proceed")
		s.run(c[1], `"resource_id":"api-1"`, `"discovery_capacity_directive":{"action":"proceed"}`)
	}},
	{"docs/api.md", "capsync status", 2, func(s *shell, c []string) {
		s.guardAPI()
		s.daemon.AwaitText(s, "/v1/status", "low_headroom")
		for _, command := range c {
			s.run(command, `"withhold"`, `"since"`, `"evidence"`, `"headroom_pct"`)
		}
	}},
	{"docs/configuration.md", "capsync validate", 1, func(s *shell, c []string) {
		s.save("capsync.hcl", "docs/configuration.md", "defaults")
		s.run(c[0], "search")
	}},
	{"docs/consul.md", "catalog/register", 1, func(s *shell, c []string) {
		s.startConsul(consulbed.Options{})
		server := limited.Start(s, limited.Config{})
		s.swaps = append(s.swaps, "eu.llm.example.com", server.Host, `"Port": 443`, fmt.Sprintf(`"Port": %d`, server.Port))
		s.run(c[0], "true")
		s.save("capsync.hcl", "docs/consul.md", `"catalog"`)
		s.run("capsync run --config capsync.hcl")
		s.daemon.AwaitText(s, "/v1/status", "CAPACITY_VERIFIED")
	}},
	{"docs/consul.md", "consul acl", 2, func(s *shell, c []string) {
		s.startConsul(consulbed.Options{ACL: true})
		s.run(c[0], "capsync/overrides/")
		s.run(c[1], "SecretID", "capsync-agent")
	}},
	{"docs/operations.md", "--dry-run", 2, func(s *shell, c []string) {
		s.registerAPI()
		s.save("capsync.hcl", "README.md", `service "api"`)
		s.run(c[0])
		s.daemon.AwaitText(s, "/v1/status", "low_headroom")
		s.run(c[1], "api", "No reports")
		s.awaitDNS(s.roomy, s.short)
		s.daemon.Stop(syscall.SIGTERM)
		if err := testbed.Holds(s.daemon.Output(), "WITHHELD"); err != nil {
			s.Error(err)
		}
	}},
	{"docs/troubleshooting.md", "capsync override", 3, func(s *shell, c []string) {
		s.guardAPI()
		s.run(c[0])
		s.daemon.AwaitText(s, "/v1/status", `"reason":"override"`)
		s.run(c[1])
		s.run(c[2])
		s.awaitDNS(s.roomy, s.short)
	}},
	{"docs/operations.md", "capsync cleanup", 1, func(s *shell, c []string) {
		s.guardAPI()
		s.daemon.Kill()
		s.run(c[0])
		s.awaitDNS(s.roomy, s.short)
	}},
	{"docs/receipts.md", "keygen", 1, func(s *shell, c []string) {
		s.run(c[0])
		s.save("capsync.hcl", "docs/receipts.md", "jwks_file")
		s.run("capsync validate --config capsync.hcl", "api")
	}},
	{"docs/receipts.md", "verify", 2, func(s *shell, c []string) {
		s.run(testbed.Block(s.T, "docs/receipts.md", "sh", "keygen"))
		s.run(c[0])
		s.run(c[1], "api-1", "120")
	}},
	{"docs/reports.md", "/v1/reports", 1, func(s *shell, c []string) {
		s.registerAPI()
		s.save("capsync.hcl", "docs/reports.md", `probe "none"`)
		s.run("capsync run --config capsync.hcl")
		s.daemon.AwaitText(s, "/v1/status", "api-2")
		s.run(c[0], `"accepted":1`)
		s.awaitDNS(s.roomy)
	}},
	{"docs/weights.md", "dig", 1, func(s *shell, c []string) {
		s.registerAPI()
		port := testbed.Must(testbed.FreePorts(1))[0]
		s.swaps = append(s.swaps, "dns {}", rig.DNSBlock(fmt.Sprint("127.0.0.1:", port), s.agent.DNSAddr), "8653", fmt.Sprint(port))
		s.save("capsync.hcl", "docs/weights.md", "weights = true")
		s.run("capsync run --config capsync.hcl")
		s.awaitDNS(s.roomy)
		s.run(c[0], "NOERROR", fmt.Sprintf(" %d ", s.roomy.Port))
	}},
}

// runElsewhere names the other sh blocks, by page and by some text that they hold.
var runElsewhere = [][2]string{
	{"README.md", "make demo"},      // examples/demo, and this very run
	{"CONTRIBUTING.md", "-release"}, // by hand, after a release
	{"docs/benchmarks.md", "-bench"},
}

func TestTheManualsCommandsDoWhatItSays(t *testing.T) {
	t.Parallel()
	for _, w := range walkthroughs {
		t.Run(w.page+" "+w.holding, func(t *testing.T) {
			t.Parallel()
			shown := commands(testbed.Block(t, w.page, "sh", w.holding))
			if len(shown) != w.commands {
				t.Fatalf("the block has %d commands, and the test runs %d", len(shown), w.commands)
			}
			w.follow(newShell(t), shown)
		})
	}
}

func TestEveryShellBlockIsRun(t *testing.T) {
	t.Parallel()
	run := testbed.Blocks(haproxyPage, "sh") // its own test follows them all
	for _, w := range walkthroughs {
		run = append(run, testbed.Block(t, w.page, "sh", w.holding))
	}
	for _, page := range pages() {
		for _, code := range testbed.Blocks(page, "sh") {
			elsewhere := slices.ContainsFunc(runElsewhere, func(e [2]string) bool { return e[0] == page && strings.Contains(code, e[1]) })
			if !elsewhere && !slices.Contains(run, code) {
				t.Errorf("no walkthrough runs this block of %s:\n%s", page, code)
			}
		}
	}
}

func TestTheMCPHostsConfigStartsTheServer(t *testing.T) {
	t.Parallel()
	var host struct {
		MCPServers map[string]struct {
			Command string
			Args    []string
		}
	}
	testbed.Must(0, json.Unmarshal([]byte(testbed.Block(t, "docs/agents.md", "json", "mcpServers")), &host))
	server := host.MCPServers["capsync"]
	const hello = `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"host","version":"1"}}}`
	// The input stays open until the answer has come.
	newShell(t).run(fmt.Sprintf("mkfifo out; { echo '%s'; head -n 1 out >&2; true; } | %s %s > out", hello, server.Command, strings.Join(server.Args, " ")), `"tools"`)
}

package manual

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/limited"
)

// shell is a reader's terminal, in a folder of its own. It follows the manual to the letter,
// but for the addresses, which become those of the test's servers.
type shell struct {
	*testing.T
	dir, listen string
	env         []string
	// swaps holds pairs: an address in the manual, and the test's.
	swaps  []string
	daemon *capsyncbed.Daemon
	agent  *consulbed.Agent
	// roomy and short are api-1 and api-2, once the service api is registered.
	roomy, short *limited.Server
}

func newShell(t *testing.T) *shell {
	s := &shell{T: t, dir: t.TempDir(), listen: testbed.FreeAddr()}
	bin := t.TempDir()
	for link, target := range map[string]string{
		filepath.Join(bin, "capsync"):     testbed.Must(capsyncbed.Binary()),
		filepath.Join(bin, "consul"):      testbed.Must(testbed.Tool("consul")),
		filepath.Join(s.dir, "packaging"): testbed.Must(filepath.Abs(fromRoot("packaging"))),
	} {
		testbed.Must(0, os.Symlink(target, link))
	}
	// Until a test starts Consul, its address is one where nothing listens.
	s.env = []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "HOME=" + s.dir, "CAPSYNC_ADDR=" + s.listen, "CONSUL_HTTP_ADDR=" + testbed.FreeAddr()}
	s.env = append(s.env, "GORACE="+os.Getenv("GORACE"))
	s.swaps = []string{"127.0.0.1:9585", s.listen}
	return s
}

func (s *shell) swapped(text string) string { return strings.NewReplacer(s.swaps...).Replace(text) }

func (s *shell) startConsul(options consulbed.Options) {
	s.agent = consulbed.Start(s, options)
	s.env = append(s.env, "CONSUL_HTTP_ADDR="+s.agent.Addr, "CONSUL_HTTP_TOKEN="+s.agent.Token)
	s.swaps = append(s.swaps, "127.0.0.1:8500", s.agent.Addr)
}

// registerAPI starts Consul with the service api, of which api-2 has 2% left.
func (s *shell) registerAPI() {
	s.startConsul(consulbed.Options{})
	s.roomy, s.short = limited.Start(s, limited.Config{Limit: 1e6}), limited.Start(s, limited.Config{Limit: 1e6})
	s.short.SetHeadroom(2)
	testbed.Must(0, s.agent.Register(
		consulbed.Service{Name: "api", ID: "api-1", Addr: s.roomy.Addr()}, consulbed.Service{Name: "api", ID: "api-2", Addr: s.short.Addr()}))
	s.awaitDNS(s.roomy, s.short)
	s.swaps = append(s.swaps, "10.0.0.2:8080", s.short.Addr())
}

func (s *shell) awaitDNS(servers ...*limited.Server) {
	s.Helper()
	var addrs []string
	for _, server := range servers {
		addrs = append(addrs, server.Addr())
	}
	testbed.Eventually(s, "DNS has the right instances", s.agent.Serves("api", addrs...))
}

// save writes the config of a page that holds some text.
func (s *shell) save(file, page, holding string) {
	config := fmt.Sprintf("listen = %q\n%s", s.listen, s.swapped(testbed.Block(s.T, page, "hcl", holding)))
	testbed.Must(0, os.WriteFile(filepath.Join(s.dir, file), []byte(config), 0o600))
}

// guardAPI is where the README's first steps lead.
func (s *shell) guardAPI() {
	s.registerAPI()
	s.save("capsync.hcl", "README.md", `service "api"`)
	s.run("capsync run --config capsync.hcl")
	s.awaitDNS(s.roomy)
}

// commands splits a block. A line that begins with a space goes on from the one before.
func commands(block string) []string {
	return regexp.MustCompile(`(?m)^\S.*(?:\n .*)*`).FindAllString(block, -1)
}

// run runs one command, which must succeed and print all of want. A daemon is left running, once it is ready.
func (s *shell) run(command string, want ...string) {
	s.Helper()
	isDaemon := strings.HasPrefix(command, "capsync run ")
	if isDaemon {
		command = "exec " + command
	}
	cmd := exec.Command("sh", "-c", s.swapped(command))
	cmd.Dir, cmd.Env = s.dir, s.env
	p := testbed.Run(s, cmd)
	if isDaemon {
		s.daemon = &capsyncbed.Daemon{Process: p, Addr: s.listen}
		testbed.Eventually(s, "the daemon is ready", s.daemon.Ready)
		return
	}
	if code := p.Wait(testbed.Patience); code != 0 {
		s.Fatalf("%s\nexited with %d:\n%s", command, code, p.Output())
	}
	if err := testbed.Holds(p.Output(), want...); err != nil {
		s.Errorf("%s\n%v", command, err)
	}
}

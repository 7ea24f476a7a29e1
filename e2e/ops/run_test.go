package ops

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
)

func noChecks(agent *consulbed.Agent, service string) func() error {
	return func() error {
		checks, err := agent.Checks(service)
		if err == nil && len(checks) > 0 {
			err = fmt.Errorf("%s has %d of capsync's checks", service, len(checks))
		}
		return err
	}
}

// wouldWithhold is nil when a daemon reports a withholding that it doesn't publish.
func wouldWithhold(d *capsyncbed.Daemon, id string) func() error {
	return func() error {
		in, err := d.Instance(id)
		if err == nil && (in.Routing != guard.Withhold || !in.Observe) {
			err = fmt.Errorf("routing %s, observe %v", in.Routing, in.Observe)
		}
		return err
	}
}

// wantGuarding runs a daemon that finds its agent by the environment and its services by their tag.
func wantGuarding(t *testing.T, argv ...string) {
	t.Helper()
	tagged, untagged := newPool(t, "api"), newPool(t, "other")
	agent := startAgent(t, tagged)
	for _, s := range untagged.services() {
		s.Tags = nil
		if err := agent.Register(s); err != nil {
			t.Fatal(err)
		}
	}
	testbed.Eventually(t, "the untagged service is in DNS", untagged.unguarded(agent))

	p := start(t, []string{"CONSUL_HTTP_ADDR=" + agent.Addr}, append(argv, "--listen", freeAddr())...)
	testbed.Eventually(t, "the short instance leaves", tagged.guarded(agent))
	if err := noChecks(agent, "other")(); err != nil {
		t.Error(err)
	}
	wantExit(t, p.Stop(syscall.SIGINT), 0)
	testbed.Eventually(t, "routing is handed back", tagged.unguarded(agent))
}

func TestWithNoFileTaggedServicesAreGuarded(t *testing.T) {
	t.Parallel()
	wantGuarding(t, testbed.Must(capsyncbed.Binary()), "run")
}

func TestASecondDaemonOrADryRunChangesNothing(t *testing.T) {
	t.Parallel()
	api := newPool(t, "api")
	agent := startAgent(t, api)
	config := consulBlock(agent.Addr) + serviceBlock("api")
	first := capsyncbed.StartReady(t, config)
	testbed.Eventually(t, "the short instance leaves", api.guarded(agent))
	defer api.neverServed(t, agent)()

	wantRun(t, []string{"run", "--config", first.Config}, 1, "address already in use")
	wantRun(t, []string{"cleanup", "--if-lost", "--config", first.Config}, 0, "nothing to do")

	dry := capsyncbed.StartReady(t, config, "--dry-run")
	testbed.Eventually(t, "the dry run decides", wouldWithhold(dry, "api-2"))
	wantExit(t, dry.Stop(syscall.SIGTERM), 0)
	testbed.Eventually(t, "the first daemon's verdict stands", api.guarded(agent))
}

func TestAMirrorPrefixWithForeignKeysIsRefused(t *testing.T) {
	t.Parallel()
	cluster := etcdbed.Start(t, etcdbed.Options{})
	cluster.Put(t, "/services/api/a", freeAddr())
	cluster.Put(t, "/available/api/theirs", "precious")
	before := cluster.Dump(t, "/")
	d := capsyncbed.Start(t, etcdBlock(cluster)+serviceBlock("api"))
	wantExit(t, d.Wait(testbed.Patience), 2)
	wantText(t, d.Output(), "/available/")
	if after := cluster.Dump(t, "/"); after != before {
		t.Errorf("the keys changed from\n%s\nto\n%s", before, after)
	}
}

func TestAStopThatCannotHandBackSaysSo(t *testing.T) {
	t.Parallel()
	api := newPool(t, "api")
	agent := startAgent(t, api)
	d := capsyncbed.StartReady(t, `log_format = "json"`+"\n"+consulBlock(agent.Addr)+serviceBlock("api"))
	testbed.Eventually(t, "the short instance leaves", api.guarded(agent))
	agent.Kill()
	d.Signal(syscall.SIGTERM)
	wantExit(t, d.Wait(testbed.Patience), 1)
	wantText(t, d.Output(), "capsync cleanup", agent.Addr)
	for line := range strings.Lines(d.Output()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("a log line is not JSON: %s", line)
		}
	}
}

func TestTheAPITakesItsTokenAndCertificateFromTheConfig(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	cert, key := ca.Issue(t, "capsync", "127.0.0.1")
	token := writeFile(t, filepath.Join(t.TempDir(), "token"), "\ufeffs3cret\r\n", 0o600)
	d := capsyncbed.Start(t, consulBlock(freeAddr())+
		fmt.Sprintf("api {\ntoken_file = %q\ntls {\ncert_file = %q\nkey_file = %q\n}\n}", token, cert, key))
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: ca.Pool}, DisableKeepAlives: true}}
	for given, want := range map[string]int{"s3cret": http.StatusOK, "wrong": http.StatusUnauthorized} {
		testbed.Eventually(t, "the API answers to "+given, func() error {
			req := testbed.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+d.Addr+"/v1/status", nil))
			req.Header.Set("Authorization", "Bearer "+given)
			resp, err := client.Do(req)
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			if resp.StatusCode != want {
				return fmt.Errorf("status %d, want %d", resp.StatusCode, want)
			}
			return nil
		})
	}
}

func TestTheBinaryLeavesOutTheEtcdServer(t *testing.T) {
	t.Parallel()
	modules := succeed(t, nil, "go", "version", "-m", testbed.Must(capsyncbed.Binary()))
	wantText(t, modules, "go.etcd.io/etcd/client/v3")
	if strings.Contains(modules, "go.etcd.io/etcd/server") {
		t.Errorf("it is linked in:\n%s", modules)
	}
}

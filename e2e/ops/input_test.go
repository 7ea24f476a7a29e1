package ops

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

func TestAConfigThatNestsWithoutEndIsRefused(t *testing.T) {
	t.Parallel()
	many := func(part string) string { return strings.Repeat(part, 10_000) }
	const deep, loop = "limit of 200", "for is not allowed"
	type fault struct{ source, cause string }
	values := map[string]fault{
		"not":                       {many("!") + "true", deep},
		"minus":                     {many("-") + "1", deep},
		"sums":                      {many("1+") + "1", deep},
		"sums over lines":           {"(" + many("1+\n") + "1)", deep},
		"conditions":                {many("true?1:") + "1", deep},
		"indexes":                   {"[]" + many("[0]"), deep},
		"splats":                    {"[]" + many("[*]"), deep},
		"calls":                     {many("env("), deep},
		"closers in comments":       {many("(/*)*/"), deep},
		"closers in strings":        {many(`["]",`), deep},
		"interpolations":            {many(`"${`), deep},
		"directives":                {`"` + many("%{if true}") + `"`, deep},
		"a heredoc":                 {"<<E\n" + many("%{if true}\n") + "E\n", deep},
		"loops that multiply":       {strings.Repeat("[for a in [1,2,3,4,5,6,7,8,9]:", 20) + "1" + strings.Repeat("]", 20), loop},
		"a number spelled out":      {`"a${1e999999999}"`, "out of range"},
		"a tiny number spelled out": {`"a${1e-99999999}"`, "out of range"},
	}
	files := map[string]fault{
		"a whole stack.hcl":       {"log_level = " + strings.Repeat("!", 500_000) + "true", deep},
		"blocks.hcl":              {many("a {\n"), deep},
		"lists.json":              {`{"log_level":` + many(`["]",`), deep},
		"objects.json":            {many(`{"}":`), deep},
		"lists past a fault.json": {`{"log_level":` + many(`[x,"]",`), "not a JSON value"},
		"escapes.json":            {`{"log_level":"${` + many(`\u0021`) + `true}"}`, deep},
		"a key.json":              {`{"log_level":{"${` + many(`!`) + `true}":1}}`, deep},
	}
	for name, f := range values {
		files[name+".hcl"] = fault{"log_level = " + f.source, f.cause}
		files[name+".json"] = fault{fmt.Sprintf(`{"log_level": %s}`, testbed.Must(json.Marshal("${"+f.source+"}"))), f.cause}
	}
	for name, f := range files {
		t.Run(name, func(t *testing.T) {
			got := capsyncbed.Run(t, "validate", "--config", testbed.WriteFile(t, filepath.Join(t.TempDir(), name), f.source, 0o600))
			if got.Code != 2 || testbed.Holds(got.Stderr, name+":", f.cause) != nil {
				t.Errorf("exit status %d, want 2 and %q: %.300s", got.Code, f.cause, got.Stderr)
			}
		})
	}
}

// oddNames are names that a registry stores, and that a URL, a key or a check can't simply hold.
var oddNames = []string{"bell\a", "two\nlines", "nul\x00", "zero\u200bwidth", "a//b", "a/../b", "..", "/", "a?b#c%zz", " "}

func TestOneOddRegistrationLeavesConsulReady(t *testing.T) {
	t.Parallel()
	for _, mode := range []rig.Kind{rig.Agent, rig.Catalog} {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			r := rig.New(t, mode)
			p := addPair(r, "api")
			for i, name := range append(oddNames, strings.Repeat("n", 100_000)) {
				r.Register(consulbed.Service{Name: name, ID: fmt.Sprint("named-", i), Addr: p.Fine.Addr()})
				r.Register(consulbed.Service{Name: "ids", ID: name, Addr: p.Fine.Addr()})
			}
			d := r.Guard(serviceBlock("*"))
			testbed.Eventually(t, "the sound service is guarded", r.Guarded(p))
			testbed.Eventually(t, "status names a service that can't be guarded", func() error {
				return testbed.Holds(testbed.Must(d.Status()).Registries[0].Problem, "read service")
			})
			p.Short.SetHeadroom(100)
			testbed.Eventually(t, "its routing still follows the figures", r.Unguarded(p))
			if err := d.Ready(); err != nil {
				t.Errorf("%.500v", err)
			}
		})
	}
}

func TestOneOddRegistrationLeavesEtcdReady(t *testing.T) {
	t.Parallel()
	cluster, server := etcdbed.Start(t, etcdbed.Options{}), limited.Start(t, limited.Config{})
	for i, name := range append(oddNames, "not\xffUTF-8", strings.Repeat("n", 700_000)) {
		cluster.Put(t, fmt.Sprintf("/services/%s/%d", name, i), server.Addr())
		cluster.Put(t, "/services/ids/"+name, server.Addr())
		cluster.Put(t, fmt.Sprint("/services/values/", i), name)
	}
	cluster.Put(t, "/services/api/api-1", server.Addr())
	d := capsyncbed.StartReady(t, serviceBlock("*")+
		fmt.Sprintf("etcd {\nendpoints = %q\ncatalog \"plain\" {\nsource = \"/services/\"\nadvertise = \"/available/\"\n}\n}\n", cluster.Endpoints()))
	testbed.Eventually(t, "the sound instance has its record", func() error {
		return testbed.Holds(cluster.Dump(t, "/capsync/verdicts/api/"), "CAPACITY_VERIFIED")
	})
	if err := d.Ready(); err != nil {
		t.Errorf("%.500v", err)
	}
}

func TestSlowCallersHoldUpNobody(t *testing.T) {
	t.Parallel()
	// Status and metrics must outgrow the buffers of a socket, which small segments keep small.
	config := fmt.Sprintf("data_dir = %q\nservice %q {\n", t.TempDir(), strings.Repeat("s", 120))
	for endpoint := range 500 {
		config += fmt.Sprintf("endpoint \"%d%s\" { url = \"http://127.0.0.1:1\" }\n", endpoint, strings.Repeat("e", 120))
	}
	d := capsyncbed.StartReady(t, config+"}\n")
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			testbed.Must(0, syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 536))
			testbed.Must(0, syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 4096))
		})
	}}
	// stall sends the start of a request, and reads only the first byte that comes back.
	stall := func(request string) net.Conn {
		conn := testbed.Must(dialer.Dial("tcp", d.Addr))
		t.Cleanup(func() { conn.Close() })
		testbed.Must(0, conn.SetDeadline(time.Now().Add(20*time.Second)))
		testbed.Must(io.WriteString(conn, request+"Host: localhost\r\n\r\n"))
		if _, err := conn.Read(make([]byte, 1)); err != nil {
			t.Fatalf("%q got no turn: %v", request, err)
		}
		return conn
	}
	for _, path := range []string{"/v1/status", "/metrics"} {
		for range 9 {
			stall("GET " + path + " HTTP/1.1\r\n")
		}
	}
	for _, path := range []string{"/v1/status", "/page/view", "/metrics"} {
		if _, err := d.Get(path); err != nil {
			t.Error(err)
		}
	}

	const batchBytes = 20_000
	var senders []net.Conn
	for range 4 {
		senders = append(senders, stall(fmt.Sprintf("POST /v1/reports HTTP/1.1\r\nContent-Length: %d\r\nConnection: close\r\nExpect: 100-continue\r\n", batchBytes)))
	}
	batch := fmt.Sprintf("%*s", batchBytes, `{"address": "127.0.0.1:1", "status": 200}`)
	resp, err := http.Post("http://"+d.Addr+"/v1/reports", "application/json", strings.NewReader(batch))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		t.Errorf("a batch of reports behind slow senders got %s", resp.Status)
	}
	// It did not wait for them to time out: all but the one that made room can still finish.
	finished := 0
	for _, conn := range senders {
		_, _ = io.WriteString(conn, batch)
		if answer, _ := io.ReadAll(conn); strings.Contains(string(answer), "200 OK") {
			finished++
		}
	}
	if finished != len(senders)-1 {
		t.Errorf("%d of %d slow senders could finish", finished, len(senders))
	}
}

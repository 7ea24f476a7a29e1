package probe_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/capsync/capsync/probe"
)

func Example() {
	instance := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("RateLimit-Policy", `"burst";q=100;w=60`)
		w.Header().Set("RateLimit", `"burst";r=12;t=31`)
	}))
	defer instance.Close()

	prober, err := probe.New(probe.Config{Kind: probe.KindHeaders, Timeout: time.Minute})
	if err != nil {
		log.Print(err)
		return
	}
	defer prober.Close()

	endpoint, _ := prober.Endpoint(probe.Target{Host: "127.0.0.1", Port: instance.Listener.Addr().(*net.TCPAddr).Port})
	reading := endpoint.Probe(context.Background())
	fmt.Printf("%s: %v%% headroom, reset in %v s\n", reading.State, *reading.HeadroomPct(), *reading.Reset())
	// Output: measured: 12% headroom, reset in 31 s
}

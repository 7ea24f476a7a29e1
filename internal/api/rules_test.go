package api

import (
	"encoding/json"
	"errors"
	"net"
	"reflect"
	"testing"

	"github.com/hashicorp/go-hclog"
)

func TestOnlyLoopbackGoesWithoutAToken(t *testing.T) {
	token := func() (string, error) { return "s3cret", nil }
	for ip, exposed := range map[string]bool{
		"127.0.0.1": false, "127.9.9.9": false, "::1": false, "::ffff:127.0.0.1": false,
		"": true, "0.0.0.0": true, "::": true, "192.0.2.1": true, "2001:db8::1": true,
	} {
		if _, err := newGate(net.ParseIP(ip), nil, hclog.NewNullLogger()); errors.Is(err, errExposed) != exposed {
			t.Errorf("%q without a token: %v", ip, err)
		}
		if _, err := newGate(net.ParseIP(ip), token, hclog.NewNullLogger()); err != nil {
			t.Errorf("%q with a token: %v", ip, err)
		}
	}
}

func TestLoopbackAnswersOnlyToItsOwnNames(t *testing.T) {
	for host, own := range map[string]bool{
		"": true, "localhost": true, "LOCALHOST.:9585": true, "127.0.0.1:1234": true, "[::1]:9585": true, "[::1]": true,
		"other.example": false, "localhost.other.example": false, "127.0.0.1.other.example:9585": false, "192.0.2.1": false, ":9585": false,
	} {
		if got := (&gate{loopback: true}).answersTo(host); got != own {
			t.Errorf("on loopback, %q: got %v", host, got)
		}
		if !(&gate{}).answersTo(host) {
			t.Errorf("off loopback, %q is refused", host)
		}
	}
}

func TestFigure(t *testing.T) {
	for n, want := range map[float64]string{0: "0", 0.25: "0.25", 999: "999", 999.7: "1k", 1620: "1.62k", 3e7: "30M", 4e12: "4T"} {
		if got := figure(n); got != want {
			t.Errorf("figure(%v) = %q, want %q", n, got, want)
		}
	}
}

func FuzzParseRouteRequest(f *testing.F) {
	f.Add(`{"service":"api","need":{"requests":1e3},"split":true}`)
	f.Add("\xff\xfe{\x00}")
	f.Fuzz(func(t *testing.T, body string) {
		request, err := parseRouteRequest([]byte(body))
		if err != nil {
			return
		}
		encoded, err := json.Marshal(request)
		if err != nil {
			t.Fatal(err)
		}
		if again, err := parseRouteRequest(encoded); err != nil || !reflect.DeepEqual(again, request) {
			t.Errorf("%+v came back as %+v, %v", request, again, err)
		}
	})
}

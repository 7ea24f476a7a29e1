package probe

import (
	"bufio"
	"io"
	"net/http"
	"net/textproto"
	"slices"
	"strings"
	"testing"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
)

// BenchmarkHeaders reads typical answers, beside what it costs net/textproto to split the same lines.
func BenchmarkHeaders(b *testing.B) {
	const usual = "Date: Thu, 01 Jan 2026 00:00:00 GMT\nContent-Type: application/json\nContent-Length: 512\nServer: nginx\n" +
		"Vary: Accept-Encoding\nCache-Control: no-store\nX-Request-Id: 7f3a\nStrict-Transport-Security: max-age=31536000\n"
	typical := []string{"github-ok", "openai-tokens-bind", "ietf-draft07", "ietf-last-request-served", "anthropic-output-tokens-bind"}
	e := endpointOf(b, Config{}, Target{})
	for _, c := range loadHeaderCases(b) {
		if !slices.Contains(typical, c.Name) {
			continue
		}
		lines := usual + c.lines()
		b.Run(c.Name+"/capsync", func(b *testing.B) {
			b.ReportAllocs()
			header := headerOf(lines)
			for b.Loop() {
				if e.Read(c.Status, header, "", caseClock()).State != guard.Measured {
					b.Fatal("not measured")
				}
			}
		})
		b.Run(c.Name+"/textproto", func(b *testing.B) {
			block, buffer := lines+"\n", bufio.NewReader(nil)
			for b.Loop() {
				buffer.Reset(strings.NewReader(block))
				testbed.Must(textproto.NewReader(buffer).ReadMIMEHeader())
			}
		})
	}
}

// BenchmarkProbe is a whole probe, beside a bare GET through net/http. Both include the server's work.
func BenchmarkProbe(b *testing.B) {
	s := serve(b, sayHalfLeft)
	b.Run("capsync", func(b *testing.B) {
		b.ReportAllocs()
		e := endpointOf(b, Config{}, s.target)
		for b.Loop() {
			if e.Probe(b.Context()).State != guard.Measured {
				b.Fatal("not measured")
			}
		}
	})
	b.Run("http.Client", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			response, err := s.Client().Do(testbed.Must(http.NewRequestWithContext(b.Context(), http.MethodGet, s.URL, nil)))
			if err != nil {
				b.Fatal(err)
			}
			testbed.Must(io.Copy(io.Discard, response.Body))
			response.Body.Close()
		}
	})
}

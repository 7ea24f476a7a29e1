//go:build interop

package agents

import (
	"mime"
	"strings"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
)

// withFetch holds what only JavaScript has to get right.
var withFetch = map[string]func(*pair){
	"sends a form as it is": func(p *pair) {
		p.API = "files"
		p.says("file-1")
		p.went(1, 0)
		sent := p.home.requests()[0]
		_, form, err := mime.ParseMediaType(sent.Header.Get("Content-Type"))
		if err != nil || !strings.HasPrefix(sent.body, "--"+form["boundary"]+"\r\n") || !strings.Contains(sent.body, prompt) || sent.ContentLength <= 0 {
			p.Errorf("sent %v and %q", sent.Header, sent.body)
		}
	},
	"may take the place of the global fetch": func(p *pair) {
		p.SDK = "global"
		p.answered()
		p.went(0, 1)
	},
	"names an endpoint whose URL is not one": func(p *pair) {
		p.Endpoints["third"] = endpoint{URL: "api.openai.com/v1"}
		p.fails(`endpoint "third"`)
	},
	"frees the room of a stream that is neither read nor collected": func(p *pair) {
		p.Stream, p.Read, p.Options.Reserve = true, "keep", "150ms"
		p.away.will(stalls)
		p.says("")
		testbed.Eventually(p.T, "the call has ended", func() error { return p.endingsAre("200 inconclusive " + p.input() + " out=0") })
	},
}

func TestFetch(t *testing.T) {
	t.Parallel()
	drive := program("node", "testdata/oneline.mjs")(t)
	for name, behaviour := range withFetch {
		t.Run(name, func(t *testing.T) { behaviour(newPair(t, drive, "openai", "")) })
	}
}

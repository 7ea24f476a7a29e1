//go:build interop

package agents

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
)

// Each of these makes a program of a page's snippets: it takes the two keys, and then the snippets.
const (
	pythonAround = `openai_key, azure_key = %q, %q
request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}
%s`
	jsAround = `const openaiKey = %q, azureKey = %q;
const request = {model: "gpt-4o", messages: [{role: "user", content: "Hello"}]};
%s`
	goAround = `package main

import (
	"context"
	"net/http"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/capsync/capsync/client"
)

func main() {
	if err := call(%q, %q); err != nil {
		panic(err)
	}
}

func call(openaiKey, azureKey string) error {
	%s
	_, err = ai.Chat.Completions.New(context.Background(), openai.ChatCompletionNewParams{
		Model: "gpt-4o", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Hello")},
	})
	return err
}`
)

func TestEachOfTheManualsSnippetsAsksCallsAndReports(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ page, language, around string }{
		{"README.md", "python", pythonAround},
		{"docs/agents.md", "python", pythonAround},
		{"docs/agents.md", "js", jsAround},
		{"docs/agents.md", "go", goAround},
	} {
		t.Run(tc.page+"/"+tc.language, func(t *testing.T) {
			openai, azure := startVendor(t, "openai"), startVendor(t, "azure")
			urls := strings.NewReplacer("https://api.openai.com", openai.URL, "https://acme.openai.azure.com", azure.URL)
			d := capsyncbed.StartReady(t, fmt.Sprintf("data_dir = %q\n", t.TempDir())+urls.Replace(testbed.Block(t, tc.page, "hcl", service)))
			snippets := testbed.Blocks(tc.page, tc.language)
			program := urls.Replace(fmt.Sprintf(tc.around, openai.key, azure.key, strings.Join(snippets, "\n")))

			argv := map[string][]string{
				"python": {python, "-c", program},
				"js":     {"node", "--input-type=module", "--eval", program},
				"go":     {"go", "run", testbed.WriteFile(t, filepath.Join(t.TempDir(), "main.go"), strings.ReplaceAll(program, "127.0.0.1:9585", d.Addr), 0o600)},
			}[tc.language]
			if out := runIn(t, ".", append([]string{"env", "CAPSYNC_ADDR=" + d.Addr}, argv...)...); out != "" {
				t.Errorf("it printed %s", out)
			}
			sent := len(openai.requests()) + len(azure.requests())
			if services := testbed.Must(d.Status()).Services; sent == 0 || sent != len(snippets) || int(services[0].Requests) != sent {
				t.Errorf("%d snippets sent %d requests, and the daemon has %+v", len(snippets), sent, services)
			}
		})
	}
}

//go:build interop

package agents

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
)

// call is one chat completion. Calls with the same Address share a client, which the first of them sets up.
type call struct {
	Address      string              `json:"address"`
	Token        string              `json:"token"`
	Endpoints    map[string]endpoint `json:"endpoints"`
	FailWhenDown bool                `json:"fail_when_down"`
	SendWhenDown bool                `json:"send_when_down"`
	Service      string              `json:"service"`
	Tokens       float64             `json:"tokens"`
	MaxTokens    int64               `json:"max_tokens"`
	Stream       bool                `json:"stream"`
	Options      options             `json:"options"`
	// USD is what the call needs, and Cost what it is then found to have cost. Either is left out if it is 0.
	USD  float64 `json:"usd"`
	Cost float64 `json:"cost"`
	// Library is for the programs that have several.
	Library string `json:"library"`
	line
}

type endpoint struct {
	URL string `json:"url"`
	Key string `json:"key"`
}

type options struct {
	Wait     string `json:"wait,omitempty"`
	Priority int    `json:"priority,omitempty"`
	Caller   string `json:"caller,omitempty"`
	Reserve  string `json:"reserve,omitempty"`
}

type outcome struct{ Text, Error, Log string }

// driver makes a call with one language's client and SDK.
type driver func(*testing.T, call) outcome

// program drives a process that takes a call on each line, and answers with an outcome.
func program(name string, args ...string) func(*testing.T) driver {
	return func(t *testing.T) driver {
		cmd := exec.CommandContext(t.Context(), name, args...)
		cmd.Stderr = os.Stderr
		calls, outcomes := json.NewEncoder(testbed.Must(cmd.StdinPipe())), json.NewDecoder(testbed.Must(cmd.StdoutPipe()))
		if err := cmd.Start(); err != nil {
			t.Fatalf("%v: `make test-clients` installs what this needs", err)
		}
		t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has ended it
		return func(t *testing.T, c call) (out outcome) {
			t.Helper()
			if err := calls.Encode(c); err != nil {
				t.Fatal(err)
			}
			if err := outcomes.Decode(&out); err != nil {
				t.Fatalf("read the answer of %s: %v", name, err)
			}
			return out
		}
	}
}

func newTransport(c call) *client.Transport {
	transport := &client.Transport{
		Client:       testbed.Must(client.New(client.Config{Address: c.Address, Token: c.Token})),
		Endpoints:    map[string]client.Endpoint{},
		FailWhenDown: c.FailWhenDown,
		SendWhenDown: c.SendWhenDown,
	}
	for id, e := range c.Endpoints {
		transport.Endpoints[id] = client.Endpoint(e)
	}
	return transport
}

// goDriver uses a Transport as the last release's manual did, with BaseURL and a Need function.
func goDriver(*testing.T) driver {
	transports := map[string]*client.Transport{}
	return func(t *testing.T, c call) outcome {
		if transports[c.Address] == nil {
			transports[c.Address] = newTransport(c)
		}
		var log testbed.Buffer
		transport := transports[c.Address]
		transport.Logger = slog.New(slog.NewTextHandler(&log, nil))
		transport.Need = func(*http.Request) client.RouteRequest {
			need := guard.Amounts{"requests": 1, "tokens": c.Tokens}
			if c.USD > 0 {
				need["usd"] = c.USD
			}
			return client.RouteRequest{
				Service: c.Service, Task: guard.Task{Need: need},
				Wait: c.Options.Wait, Priority: c.Options.Priority, Caller: c.Options.Caller,
			}
		}
		// The SDK's own key works at the mock, so a Transport that passed it on would be seen.
		var resp *http.Response
		ai := openai.NewClient(option.WithBaseURL(client.BaseURL), option.WithAPIKey(key),
			option.WithHTTPClient(&http.Client{Transport: transport}), option.WithMaxRetries(0), option.WithResponseInto(&resp))
		text, err := complete(t.Context(), ai, c)
		if err == nil && c.Cost > 0 {
			transport.Done(resp, guard.Amounts{"usd": c.Cost})
		}
		out := outcome{Text: text, Log: log.String()}
		if err != nil {
			out.Error = err.Error()
		}
		return out
	}
}

func complete(ctx context.Context, ai openai.Client, c call) (text string, err error) {
	params := openai.ChatCompletionNewParams{
		Model: service, MaxTokens: openai.Int(c.MaxTokens), Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("ping")},
	}
	if c.Stream {
		stream := ai.Chat.Completions.NewStreaming(ctx, params)
		defer stream.Close()
		for stream.Next() {
			text += stream.Current().Choices[0].Delta.Content
		}
		return text, stream.Err()
	}
	answer, err := ai.Chat.Completions.New(ctx, params)
	if err != nil {
		return "", err
	}
	return answer.Choices[0].Message.Content, nil
}

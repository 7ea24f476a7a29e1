package openaimock

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"
)

// Word is each token of an answer.
const Word = "word "

const streamChunks = 4

type request struct {
	Model               string    `json:"model"`
	Messages            []message `json:"messages"`
	MaxTokens           int       `json:"max_tokens"`
	MaxCompletionTokens int       `json:"max_completion_tokens"`
	Stream              bool      `json:"stream"`
	StreamOptions       struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
}

func (r request) maxTokens() int { return cmp.Or(r.MaxCompletionTokens, r.MaxTokens) }

func (r request) promptTokens() int {
	chars := 0
	for _, m := range r.Messages {
		chars += len(m.Content)
	}
	return (chars + charsPerToken - 1) / charsPerToken
}

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

type completion struct {
	ID      string   `json:"id"`
	Object  string   `json:"object"`
	Created int64    `json:"created"`
	Model   string   `json:"model"`
	Choices []choice `json:"choices"`
	Usage   usage    `json:"usage,omitzero"`
}

type choice struct {
	Index        int     `json:"index"`
	Message      message `json:"message,omitzero"`
	Delta        message `json:"delta,omitzero"`
	FinishReason string  `json:"finish_reason,omitempty"`
}

type usage struct {
	Prompt     int `json:"prompt_tokens"`
	Completion int `json:"completion_tokens"`
	Total      int `json:"total_tokens"`
	Details    struct {
		Cached int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
}

type apiError struct {
	Message string `json:"message"`
	Type    string `json:"type"`
	Code    string `json:"code,omitempty"`
}

func fail(w http.ResponseWriter, status int, cause apiError) {
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]apiError{"error": cause}) // the caller may have gone
}

// answer writes half of the tokens that were allowed. As at OpenAI, the rest is not given back.
// Its id tells this server's answers from another's.
func (s *Server) answer(ctx context.Context, w http.ResponseWriter, req request) {
	tokens := max(1, req.maxTokens()/2)
	out := completion{ID: "chatcmpl-" + s.URL, Object: "chat.completion", Created: time.Now().Unix(), Model: req.Model}
	used := usage{Prompt: req.promptTokens(), Completion: tokens, Total: req.promptTokens() + tokens}
	used.Details.Cached = s.cached(req.Messages)
	generate := func(n int) message {
		select {
		case <-time.After(time.Duration(n) * s.cfg.PerToken):
		case <-ctx.Done():
		}
		return message{"assistant", strings.Repeat(Word, n)}
	}
	if !req.Stream {
		out.Choices = []choice{{Message: generate(tokens), FinishReason: "stop"}}
		out.Usage = used
		_ = json.NewEncoder(w).Encode(out)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	out.Object = "chat.completion.chunk"
	send := func() {
		chunk, _ := json.Marshal(out)
		fmt.Fprintf(w, "data: %s\n\n", chunk)
	}
	for left := streamChunks; left > 0; left-- {
		_ = http.NewResponseController(w).Flush()
		n := tokens / left
		tokens -= n
		out.Choices = []choice{{Delta: generate(n)}}
		if left == 1 {
			out.Choices[0].FinishReason = "stop"
		}
		send()
	}
	if req.StreamOptions.IncludeUsage {
		out.Choices, out.Usage = []choice{}, used
		send()
	}
	fmt.Fprint(w, "data: [DONE]\n\n")
}

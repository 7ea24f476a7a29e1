//go:build interop

package agents

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
)

// Every answer says this, in two events if it is a stream.
const firstWords, lastWords = "The answer ", "is forty-two."

// wire is one API's answer: whole, or as a stream's events up to firstWords, after them, and on an error.
// Each states 11 tokens of input and 7 of output. OpenAI's 11 include 4 from its cache, and Anthropic's leave out 100.
type wire struct {
	whole, failure string
	head, tail     []string
}

const (
	chatUsage      = `"usage":{"prompt_tokens":11,"completion_tokens":7,"total_tokens":18,"prompt_tokens_details":{"cached_tokens":4}}`
	chatChunk      = `{"id":"c","object":"chat.completion.chunk","created":1,"model":"gpt-4o",`
	completion     = `{"id":"c","object":"text_completion","created":1,"model":"gpt-4o",`
	openaiFailure  = `{"error":{"message":"The server had an error.","type":"server_error","code":null}}`
	responseStart  = `{"id":"resp_$ID","object":"response","created_at":1,"model":"gpt-4o",`
	responseDelta  = `{"type":"response.output_text.delta","item_id":"msg_1","output_index":0,"content_index":0,"delta":"`
	messageStart   = `{"id":"msg_1","type":"message","role":"assistant","model":"gpt-4o",`
	messageInput   = `"usage":{"input_tokens":8,"cache_creation_input_tokens":3,"cache_read_input_tokens":100,`
	messageDelta   = `{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"`
	wholeResponse  = responseStart + `"status":"completed","output":[{"type":"message","id":"msg_1","role":"assistant","status":"completed","content":[{"type":"output_text","annotations":[],"text":"` + firstWords + lastWords + `"}]}],"usage":{"input_tokens":11,"input_tokens_details":{"cached_tokens":4},"output_tokens":7,"total_tokens":18}}`
	chatUsageEvent = chatChunk + `"choices":[],` + chatUsage + `}`
)

func wireOf(urlPath string) wire {
	switch {
	case strings.HasSuffix(urlPath, "/chat/completions"):
		return wire{
			whole: `{"id":"c","object":"chat.completion","created":1,"model":"gpt-4o","choices":[{"index":0,"finish_reason":"stop","message":{"role":"assistant","content":"` + firstWords + lastWords + `"}}],` + chatUsage + `}`,
			head:  []string{chatChunk + `"usage":null,"choices":[{"index":0,"delta":{"role":"assistant","content":"` + firstWords + `"}}]}`},
			tail:  []string{chatChunk + `"choices":[{"index":0,"finish_reason":"stop","delta":{"content":"` + lastWords + `"}}]}`, chatUsageEvent, "[DONE]"},

			failure: openaiFailure,
		}
	case path.Base(urlPath) == "completions":
		return wire{
			whole: completion + `"choices":[{"index":0,"finish_reason":"stop","text":"` + firstWords + lastWords + `"}],` + chatUsage + `}`,
			head:  []string{completion + `"choices":[{"index":0,"text":"` + firstWords + `"}]}`},
			tail:  []string{completion + `"choices":[{"index":0,"finish_reason":"stop","text":"` + lastWords + `"}]}`, chatUsageEvent, "[DONE]"},

			failure: openaiFailure,
		}
	case path.Base(urlPath) == "responses":
		return wire{
			whole: wholeResponse,
			head:  []string{`{"type":"response.created","response":` + responseStart + `"status":"in_progress","error":null,"output":[],"usage":null}}`, responseDelta + firstWords + `"}`},
			tail:  []string{responseDelta + lastWords + `"}`, `{"type":"response.completed","response":` + wholeResponse + `}`},

			failure: `{"type":"response.failed","response":` + responseStart + `"status":"failed","output":[],"error":{"code":"server_error","message":"The server had an error."}}}`,
		}
	case path.Base(urlPath) == "messages":
		return wire{
			whole: messageStart + `"content":[{"type":"text","text":"` + firstWords + lastWords + `"}],"stop_reason":"end_turn",` + messageInput + `"output_tokens":7}}`,
			head: []string{
				`{"type":"message_start","message":` + messageStart + `"content":[],` + messageInput + `"output_tokens":1}}}`,
				`{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}`, `{"type":"ping"}`, messageDelta + firstWords + `"}}`,
			},
			tail: []string{
				messageDelta + lastWords + `"}}`, `{"type":"content_block_stop","index":0}`,
				`{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"input_tokens":null,"output_tokens":7}}`, `{"type":"message_stop"}`,
			},

			failure: `{"type":"error","error":{"type":"overloaded_error","message":"The server had an error."}}`,
		}
	case path.Base(urlPath) == "embeddings":
		return wire{whole: `{"object":"list","model":"gpt-4o","data":[{"object":"embedding","index":0,"embedding":$VECTOR}],"usage":{"prompt_tokens":11,"total_tokens":11}}`}
	}
	return wire{whole: `{"id":"file-1","object":"file"}`}
}

// vendor is an endpoint that speaks OpenAI's and Anthropic's wire formats, and keeps what it is sent.
type vendor struct {
	*httptest.Server
	id, key string

	mu     sync.Mutex
	script []act
	seen   []*exchange
	// open counts the answers that it is still writing.
	open atomic.Int32
}

// exchange is one request to a vendor.
type exchange struct {
	*http.Request
	body   string
	w      http.ResponseWriter
	wire   wire
	filled *strings.Replacer
	asked  struct {
		Stream  bool
		Format  string `json:"encoding_format"`
		Options struct {
			Usage bool `json:"include_usage"`
		} `json:"stream_options"`
	}
}

// act is how a vendor answers one request.
type act func(*exchange)

func startVendor(t *testing.T, id string) *vendor {
	v := &vendor{id: id, key: "private-key-of-" + id}
	v.Server = httptest.NewServer(v)
	t.Cleanup(v.stop)
	return v
}

func (v *vendor) stop() {
	v.CloseClientConnections()
	v.Close()
}

// will sets the answers to the next requests. Those after them are served.
func (v *vendor) will(acts ...act) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.script = acts
}

func (v *vendor) requests() []*exchange {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.seen
}

func plenty() map[string]string {
	return map[string]string{"X-Ratelimit-Limit-Requests": "10000", "X-Ratelimit-Remaining-Requests": "9999", "X-Ratelimit-Reset-Requests": "6ms"}
}

func (v *vendor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v.open.Add(1)
	defer v.open.Add(-1)
	body, _ := io.ReadAll(r.Body)
	e := &exchange{Request: r, body: string(body), w: w, wire: wireOf(r.URL.Path)}
	_ = json.Unmarshal(body, &e.asked) // some bodies are not JSON
	vector := "[0.5]"
	if e.asked.Format == "base64" {
		vector = `"AAAAPw=="`
	}
	answer := serves
	v.mu.Lock()
	v.seen = append(v.seen, e)
	e.filled = strings.NewReplacer("$ID", fmt.Sprint(v.id, len(v.seen)), "$VECTOR", vector)
	if len(v.script) > 0 {
		answer, v.script = v.script[0], v.script[1:]
	}
	v.mu.Unlock()
	for name, value := range plenty() {
		w.Header().Set(name, value)
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Set-Cookie", "__cf_bm=private-cookie-of-"+v.id)
	w.Header().Set("Openai-Organization", "private-organization")
	answer(e)
}

// whole writes a body, compressed as vendors do.
func (e *exchange) whole(status int, body string) {
	out := io.Writer(e.w)
	if strings.Contains(e.Header.Get("Accept-Encoding"), "gzip") {
		e.w.Header().Set("Content-Encoding", "gzip")
		zipped := gzip.NewWriter(e.w)
		defer zipped.Close()
		out = zipped
	}
	e.w.WriteHeader(status)
	fmt.Fprint(out, e.filled.Replace(body))
}

// events writes each event in two parts, since a network keeps no line whole.
func (e *exchange) events(events ...string) {
	e.w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	for _, data := range events {
		if data == chatUsageEvent && !e.asked.Options.Usage {
			continue
		}
		text := "data: " + e.filled.Replace(data) + "\n\n"
		var named struct{ Type string }
		if json.Unmarshal([]byte(data), &named) == nil && named.Type != "" {
			text = "event: " + named.Type + "\n" + text
		}
		for _, part := range []string{text[:len(text)/2], text[len(text)/2:]} {
			fmt.Fprint(e.w, part)
			_ = http.NewResponseController(e.w).Flush() // the caller may have gone
		}
	}
}

func serves(e *exchange) {
	if !e.asked.Stream {
		e.whole(http.StatusOK, e.wire.whole)
		return
	}
	e.events(e.wire.head...)
	e.events(e.wire.tail...)
}

// stalls stops a stream after its first words, until the caller leaves.
func stalls(e *exchange) {
	e.events(e.wire.head...)
	<-e.Context().Done()
}

func failsMidway(e *exchange) {
	e.events(e.wire.head...)
	e.events(e.wire.failure)
}

func breaksMidway(e *exchange) {
	e.events(e.wire.head...)
	hangsUp(e)
}

func hangsUp(*exchange) { panic(http.ErrAbortHandler) }

// answers gives a status and headers, as names and values in turn, with an error of over 2 KiB.
func answers(status int, headers ...string) act {
	return func(e *exchange) {
		for i := 0; i < len(headers); i += 2 {
			e.w.Header().Set(headers[i], headers[i+1])
		}
		e.whole(status, fmt.Sprintf(`{"error":{"type":"error","message":"The vendor says %d.","detail":%q}}`, status, strings.Repeat("and so on ", 300)))
	}
}

// after waits for a condition before it goes on.
func after(condition func() error, then act) act {
	return func(e *exchange) {
		if testbed.Await(testbed.Patience, condition) != nil {
			hangsUp(e)
		}
		then(e)
	}
}

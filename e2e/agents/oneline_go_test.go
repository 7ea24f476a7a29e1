//go:build interop

package agents

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/ssestream"
	"github.com/openai/openai-go/v3/responses"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
)

// goOneLine drives openai-go, or net/http alone, on a Transport.
func goOneLine(*testing.T) driver {
	transports := map[string]*client.Transport{}
	var log testbed.Buffer
	return func(t *testing.T, c call) outcome {
		if transports[c.Address] == nil {
			transports[c.Address] = newTransport(c)
			transports[c.Address].Logger = slog.New(slog.NewTextHandler(&log, nil))
		}
		transport, logged := transports[c.Address], len(log.String())
		transport.Service, transport.Wait, transport.Priority, transport.Caller = c.Service, c.Options.Wait, c.Options.Priority, c.Options.Caller
		transport.Need = nil
		if c.Need != nil || c.Options.Reserve != "" {
			transport.Need = func(*http.Request) client.RouteRequest {
				return client.RouteRequest{Task: guard.Task{Need: c.Need}, Reserve: c.Options.Reserve}
			}
		}
		send := withOpenAIGo
		if c.SDK == "raw" {
			send = withNetHTTP
		}
		ctx, cancel := context.WithCancel(t.Context())
		t.Cleanup(cancel)
		if c.CancelMS > 0 {
			time.AfterFunc(time.Duration(c.CancelMS)*time.Millisecond, cancel)
		}
		text, err := send(ctx, &http.Client{Transport: transport}, c)
		if c.Read == "drop" {
			runtime.GC()
		}
		out := outcome{Text: text, Log: log.String()[logged:]}
		if err != nil {
			out.Error = err.Error()
		}
		if _, itself := errors.AsType[*client.NoRoomError](err); itself != strings.Contains(out.Error, "has no room") {
			t.Errorf("the SDK has hidden a NoRoomError in a %T", err)
		}
		return out
	}
}

func withNetHTTP(ctx context.Context, caller *http.Client, c call) (string, error) {
	req := testbed.Must(http.NewRequestWithContext(ctx, c.Method, c.URL, strings.NewReader(c.Body)))
	for name, value := range c.Headers {
		req.Header.Set(name, value)
	}
	resp, err := caller.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func withOpenAIGo(ctx context.Context, caller *http.Client, c call) (string, error) {
	settings := []option.RequestOption{
		option.WithBaseURL(c.BaseURL), option.WithAPIKey(c.Key), option.WithHTTPClient(caller),
		option.WithOrganization("private-organization"), option.WithProject("private-project"),
		option.WithRequestTimeout(time.Duration(c.TimeoutMS) * time.Millisecond),
	}
	if c.NoRetries {
		settings = append(settings, option.WithMaxRetries(0))
	}
	ai, most, input := openai.NewClient(settings...), openai.Int(c.MaxTokens), openai.String(c.Prompt)
	chat := openai.ChatCompletionNewParams{Model: service, MaxTokens: most, Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(c.Prompt)}}
	completion := openai.CompletionNewParams{Model: service, MaxTokens: most, Prompt: openai.CompletionNewParamsPromptUnion{OfString: input}}
	response := responses.ResponseNewParams{Model: service, MaxOutputTokens: most, Input: responses.ResponseNewParamsInputUnion{OfString: input}}
	completed := func(a openai.Completion) string { return a.Choices[0].Text }
	switch {
	case c.API == "embeddings":
		answer, err := ai.Embeddings.New(ctx, openai.EmbeddingNewParams{Model: service, Input: openai.EmbeddingNewParamsInputUnion{OfString: input}})
		return whole(answer, err, func(a openai.CreateEmbeddingResponse) string { return fmt.Sprint(a.Data[0].Embedding[0]) })
	case c.API == "completions" && c.Stream:
		return streamed(ai.Completions.NewStreaming(ctx, completion), "", nil, completed)
	case c.API == "completions":
		answer, err := ai.Completions.New(ctx, completion)
		return whole(answer, err, completed)
	case c.API == "responses" && c.Stream:
		return streamed(ai.Responses.NewStreaming(ctx, response), "", nil, func(e responses.ResponseStreamEventUnion) string { return e.Delta })
	case c.API == "responses":
		answer, err := ai.Responses.New(ctx, response)
		return whole(answer, err, responses.Response.OutputText)
	case c.Stream:
		ctx, cancel := context.WithCancel(ctx)
		return streamed(ai.Chat.Completions.NewStreaming(ctx, chat), c.Read, cancel, func(e openai.ChatCompletionChunk) string { return e.Choices[0].Delta.Content })
	}
	answer, err := ai.Chat.Completions.New(ctx, chat)
	return whole(answer, err, func(a openai.ChatCompletion) string { return a.Choices[0].Message.Content })
}

func whole[T any](answer *T, err error, textOf func(T) string) (string, error) {
	if err != nil {
		return "", err
	}
	return textOf(*answer), nil
}

// streamed closes a stream only if it is told to, as many callers forget to.
func streamed[T any](stream *ssestream.Stream[T], read string, cancel func(), textOf func(T) string) (text string, err error) {
	switch read {
	case "close":
		return "", stream.Close()
	case "drop":
		return "", stream.Err()
	}
	for stream.Next() {
		if text += textOf(stream.Current()); read == "cancel" {
			cancel()
			break
		}
	}
	return text, stream.Err()
}

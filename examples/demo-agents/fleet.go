package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/testbed/load"
	"github.com/capsync/capsync/internal/testbed/openaimock"
)

const (
	agents     = 8
	offeredPct = 120
	// One call in interactiveEvery has a person waiting for it, and so a high priority.
	interactiveEvery    = 5
	interactivePriority = 90
	// A call is charged its max_tokens, which is more than its prompt.
	promptTokens, minTokens, maxTokens = 200, 300, 1500
)

// sdk is OpenAI's SDK for one deployment, with its default retries. The Transport is all that capsync adds.
func (r *rig) sdk(deployment, agent string, priority int) openai.ChatCompletionService {
	home := r.endpoints[deployment]
	options := []option.RequestOption{option.WithBaseURL(home.URL), option.WithAPIKey(home.Key)}
	if r.capsync != nil {
		transport := &client.Transport{Client: r.capsync, Endpoints: r.endpoints, Service: model, Caller: agent, Priority: priority}
		options = append(options, option.WithHTTPClient(&http.Client{Transport: transport}))
	}
	return openai.NewChatCompletionService(options...)
}

// complete makes a call and reads the whole answer. It gives how much longer that took than writing the answer did.
func complete(ctx context.Context, ai openai.ChatCompletionService, tokens int, streamed bool) (delay time.Duration, err error) {
	due := time.Now().Add(time.Duration(tokens/2) * perToken)
	params := openai.ChatCompletionNewParams{
		Model:     model,
		MaxTokens: openai.Int(int64(tokens)),
		Messages:  []openai.ChatCompletionMessageParamUnion{openai.UserMessage(strings.Repeat(" the", promptTokens))},
	}
	if !streamed {
		_, err := ai.New(ctx, params)
		return time.Since(due), err
	}
	stream := ai.NewStreaming(ctx, params)
	defer stream.Close()
	for stream.Next() {
		continue
	}
	return time.Since(due), stream.Err()
}

type result struct {
	refused int
	// usedPct is the tokens charged, against what the quotas refilled during the run.
	usedPct float64
	// interactive counts those calls, failed those of them that ended in an error, and delayP95 is of the others.
	interactive, failed int
	delayP95            time.Duration
}

// overload offers more than the quotas allow: the same calls at the same times, guarded or not.
// Background calls that are unfinished at the end are dropped, and interactive ones are awaited.
func overload(ctx context.Context, guarded bool, duration time.Duration) (result, error) {
	r, err := start(guarded)
	defer r.close()
	if err != nil {
		return result{}, err
	}
	var background, interactive []openai.ChatCompletionService
	for i := range agents {
		deployment, name := deployments[i%len(deployments)], fmt.Sprint("agent-", i+1)
		background = append(background, r.sdk(deployment, name, 0))
		interactive = append(interactive, r.sdk(deployment, name, interactivePriority))
	}
	var (
		calls  sync.WaitGroup
		mu     sync.Mutex
		out    result
		delays []time.Duration
	)
	began := time.Now()
	running, stop := context.WithTimeout(ctx, duration)
	defer stop()
	random := rand.New(rand.NewPCG(1, 1))
	for i, minutes := 0, 0.0; load.SleepUntil(running, began.Add(time.Duration(minutes*float64(time.Minute)))); i++ {
		tokens, streamed := minTokens+random.IntN(maxTokens-minTokens+1), random.IntN(2) == 0
		minutes += float64(tokens) / (tokensPerMinute * offeredPct / 100)
		if i%interactiveEvery != 0 {
			calls.Go(func() { _, _ = complete(running, background[i%agents], tokens, streamed) })
			continue
		}
		out.interactive++
		calls.Go(func() {
			if delay, err := complete(ctx, interactive[i%agents], tokens, streamed); err == nil {
				mu.Lock()
				defer mu.Unlock()
				delays = append(delays, delay)
			}
		})
	}
	out.usedPct = 100 * float64(openaimock.Total(r.mocks).Tokens) / (tokensPerMinute * duration.Minutes())
	calls.Wait()
	out.refused, out.failed = openaimock.Total(r.mocks).Refused, out.interactive-len(delays)
	if slices.Sort(delays); len(delays) > 0 {
		out.delayP95 = delays[len(delays)*95/100]
	}
	return out, ctx.Err()
}

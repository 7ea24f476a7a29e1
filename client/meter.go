package client

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/capsync/capsync/guard"
)

const (
	unitInput, unitOutput, unitCached = "input_tokens", "output_tokens", "cached_input_tokens"
	// maxPending bounds what is kept of a body, or of one line of a stream. A call with more keeps its estimate.
	maxPending = 16 << 20
)

// meter reads a response's body as it passes, for what the call used and how it ended.
type meter struct {
	// stream and json say what kind of body it is. Any other is not kept.
	stream, json bool
	pending      []byte
	usage        map[string]float64
	// seen is the length of the output so far.
	seen int
	// stored is told the ids of a response that its endpoint has stored, and of its items.
	stored func(id string)
	// complete and failed say that the last event has come, or an error.
	complete, failed bool
}

func (m *meter) write(p []byte) {
	for line := range bytes.Lines(p) {
		if (m.stream || m.json) && len(m.pending) < maxPending {
			m.pending = append(m.pending, line...)
		}
		if !m.stream || !bytes.HasSuffix(line, []byte("\n")) {
			continue
		}
		if data, ok := bytes.CutPrefix(m.pending, []byte("data:")); ok {
			m.complete = m.complete || string(bytes.TrimSpace(data)) == "[DONE]"
			m.read(parseObject(data))
		}
		m.pending = m.pending[:0]
	}
}

// flush reads a body that is no stream, if all of it has come.
func (m *meter) flush() {
	if answer := parseObject(m.pending); answer != nil && !m.stream {
		m.complete = true
		m.read(answer)
	}
	m.pending = nil
}

// read takes in an answer, or one event of a stream.
func (m *meter) read(answer object) {
	kind := answer["type"]
	m.complete = m.complete || kind == "message_stop" || kind == "response.completed" || kind == "response.incomplete"
	m.failed = m.failed || kind == "error" || kind == "response.failed" || answer["error"] != nil
	for _, holder := range []any{answer["message"], answer["response"], answer} {
		usage, _ := field(holder, "usage").(object)
		for name, value := range usage {
			// Anthropic's first event has a placeholder for the output.
			if n, ok := value.(float64); ok && n >= 0 && (name != unitOutput || kind != "message_start") {
				m.usage[name] = n
			}
		}
		if id, _ := field(holder, "id").(string); strings.HasPrefix(id, "resp_") {
			m.stored(id)
			items, _ := field(holder, "output").([]any)
			for _, item := range items {
				if id, ok := field(item, "id").(string); ok {
					m.stored(id)
				}
			}
		}
	}
	if !m.stream && len(m.usage) > 0 {
		return // embeddings may be millions of numbers
	}
	walk("", answer, func(key string, value any) bool {
		switch text, _ := value.(string); key {
		case "delta", "content", "text", "arguments", "partial_json", "thinking", "reasoning_content":
			m.seen += len(text)
		}
		return true
	})
}

// used is what the response counted, and else the estimated input and the output seen. It is nil if that can't be told.
func (m *meter) used(need guard.Amounts) guard.Amounts {
	input, counted := m.count("prompt_tokens", unitInput)
	if !counted {
		estimate, ok := need[unitInput]
		// An answer that is no stream may say nothing of the work, as when that goes on in the background.
		if !ok || !m.stream && m.seen == 0 {
			return nil
		}
		input = estimate
	}
	output, ok := m.count("completion_tokens", unitOutput)
	if !ok {
		output = tokens(m.seen)
	}
	if total, ok := m.usage["total_tokens"]; ok && counted {
		// Some vendors count reasoning only in the total. Beside a total, cached input is part of the prompt.
		return guard.Amounts{unitInput: input, unitOutput: max(output, total-input)}
	}
	used := guard.Amounts{unitInput: input + m.usage["cache_creation_input_tokens"], unitOutput: output}
	if cached := m.usage["cache_read_input_tokens"]; cached > 0 {
		used[unitCached] = cached
	}
	return used
}

// count gives a figure of the usage that has two names.
func (m *meter) count(name, otherName string) (float64, bool) {
	n, ok := m.usage[name]
	other, otherOK := m.usage[otherName]
	return cmp.Or(n, other), ok || otherOK
}

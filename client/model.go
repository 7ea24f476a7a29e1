package client

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io"
	"maps"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/capsync/capsync/guard"
)

// The clients for Python and JavaScript read requests by the same rules, and e2e/agents holds all three to them.
const (
	bytesPerToken = 4
	// mediaBytes stands for an image or a file, whose base64 is no measure of its tokens.
	mediaBytes    = 1600 * bytesPerToken
	defaultOutput = 1024
	// maxMessagesOutput is for Anthropic, which doesn't charge max_tokens: a need of its usual 64,000 would never fit.
	maxMessagesOutput = 4096
)

var (
	// An SDK may add to its base URL, as Azure's adds a deployment. A thread's messages are no call to a model.
	modelPath  = regexp.MustCompile(`^(?:[^?]*/(?:v1|openai|deployments/[^/?]+))?/+(chat/completions|completions|responses|messages|embeddings)(?:\?|$)`)
	base64Text = regexp.MustCompile(`^(data:[^,]{0,100},)?[A-Za-z0-9+/_-]{256}`)
)

type object = map[string]any

// parseObject gives nil for anything but a JSON object.
func parseObject(raw []byte) (parsed object) {
	_ = json.Unmarshal(raw, &parsed)
	return parsed
}

// walk visits a JSON value and all within it, depth first and by sorted key. An array's items have the array's key.
// It doesn't enter a value for which visit gives false.
func walk(key string, value any, visit func(key string, value any) bool) {
	if !visit(key, value) {
		return
	}
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			walk(key, item, visit)
		}
	case object:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			walk(name, value[name], visit)
		}
	}
}

// modelCall gives the kind of a call that any endpoint can serve, such as "embeddings", and "" for other requests.
func modelCall(method, rest string) string {
	if match := modelPath.FindStringSubmatch(rest); match != nil && method == http.MethodPost {
		return match[1]
	}
	return ""
}

// estimate gives the need of a call. The length counts only for a body that is no JSON object.
func estimate(kind string, body object, length int) guard.Amounts {
	if body != nil {
		length = promptBytes(body)
	}
	positive := func(key string) float64 {
		n, _ := body[key].(float64)
		return max(n, 0)
	}
	need := guard.Amounts{guard.UnitRequests: 1, unitInput: tokens(length)}
	output := cmp.Or(positive("max_completion_tokens"), positive("max_tokens"), positive("max_output_tokens"), defaultOutput) * cmp.Or(positive("n"), 1)
	if kind == "messages" {
		output = min(output, maxMessagesOutput)
	}
	if kind != "embeddings" {
		need[unitOutput] = output
	}
	return need
}

func tokens(bytes int) float64 { return math.Ceil(float64(bytes) / bytesPerToken) }

func promptBytes(body object) (size int) {
	walk("", body, func(_ string, value any) bool {
		switch value := value.(type) {
		case float64: // an input may be a list of token ids
			size += bytesPerToken
		case string:
			if len(value) > mediaBytes && base64Text.MatchString(value) {
				value = value[:mediaBytes]
			}
			size += len(value)
		case object:
			if kind := value["type"]; kind == "image" || kind == "image_url" || kind == "input_image" {
				size += mediaBytes
				return false
			}
			for key := range value {
				size += len(key)
			}
		}
		return true
	})
	return size
}

// session names a request's conversation by a hash of what all its turns begin with.
func session(body object) (name string, firstTurn bool) {
	turns, ok := body["messages"].([]any)
	if !ok {
		turns, _ = body["input"].([]any)
		if input, ok := body["input"].(string); ok {
			turns = []any{input}
		}
	}
	opening := turns
	if i := slices.IndexFunc(turns, func(turn any) bool { return field(turn, "role") == "user" }); i >= 0 {
		opening = turns[:i+1]
	}
	var shared any = []any{body["system"], body["instructions"], opening}
	if key, _ := body["prompt_cache_key"].(string); key != "" {
		shared = key
	} else if len(turns) == 0 {
		return "", false
	}
	hash := sha256.New()
	walk("", shared, func(key string, value any) bool {
		// A caller moves its cache_control from turn to turn, and may then spell the same text another way.
		counts := key != "type" && key != "role" && key != "cache_control"
		if text, ok := value.(string); ok && counts {
			_, _ = io.WriteString(hash, text+"\n")
		}
		return counts
	})
	return hex.EncodeToString(hash.Sum(nil)[:16]), len(turns) > 0 && len(opening) == len(turns)
}

// refersToStored says whether a request names a file, or something else that only one endpoint has.
func refersToStored(body object) (found bool) {
	walk("", body, func(key string, value any) bool {
		text, _ := value.(string)
		switch key {
		case "conversation", "container", "file_id", "file_ids", "vector_store_ids":
			found = found || text != "" || field(value, "id") != nil
		case "prompt": // as text, it is no stored one
			found = found || field(value, "id") != nil
		}
		// Metadata, a tool's schema, and what a model has passed to a tool, may use these names.
		kind, _ := field(value, "type").(string)
		return key != "metadata" && key != "properties" && !strings.HasSuffix(kind, "tool_use")
	})
	return found
}

// field gives nil unless value is an object that has the key.
func field(value any, key string) any {
	fields, _ := value.(object)
	return fields[key]
}

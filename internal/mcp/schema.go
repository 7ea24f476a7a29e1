package mcp

import (
	"fmt"
	"reflect"
	"strconv"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/capsync/capsync/guard"
)

// headers has strings and numbers as its values.
type headers map[string]any

func (h headers) text() map[string]string {
	all := make(map[string]string, len(h))
	for name, value := range h {
		all[name] = fmt.Sprint(value)
		if n, ok := value.(float64); ok {
			all[name] = strconv.FormatFloat(n, 'f', -1, 64) // an epoch must get no exponent
		}
	}
	return all
}

// schemaOf describes a tool's input. It names the usual keys of each map, since some hosts drop those that a schema doesn't name.
func schemaOf[In any]() *jsonschema.Schema {
	schema, err := jsonschema.For[In](&jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[guard.Amounts](): mapOf(&jsonschema.Schema{Type: "number"}, "requests", "input_tokens", "output_tokens", "tokens", "usd"),
		reflect.TypeFor[headers](): mapOf(&jsonschema.Schema{AnyOf: []*jsonschema.Schema{{Type: "string"}, {Type: "number"}}},
			"retry-after", "x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset", "x-ratelimit-resource",
			"x-ratelimit-limit-requests", "x-ratelimit-remaining-requests", "x-ratelimit-reset-requests",
			"x-ratelimit-limit-tokens", "x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens"),
	}})
	if err != nil {
		panic(err) // as the SDK does: only a change to the types can cause it
	}
	return schema
}

func mapOf(value *jsonschema.Schema, usual ...string) *jsonschema.Schema {
	schema := &jsonschema.Schema{Type: "object", AdditionalProperties: value, Properties: map[string]*jsonschema.Schema{}}
	for _, key := range usual {
		schema.Properties[key] = value.CloneSchemas()
	}
	return schema
}

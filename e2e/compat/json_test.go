package compat

import (
	"fmt"
	"slices"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/capsync/capsync/internal/testbed"
)

// No one scene brings out every field. e2e/tools holds the daemon to today's openapi.yaml, and this holds that to the release's.
func TestTheAPIKeepsItsFields(t *testing.T) {
	var facts []string
	add := func(label string, content openapi3.Content) {
		for kind, media := range content {
			facts = append(facts, fieldFacts(label+" "+kind+" ", media.Schema)...)
		}
	}
	for path, item := range testbed.Must(openapi3.NewLoader().LoadFromFile(source() + "/docs/openapi.yaml")).Paths.Map() {
		for method, op := range item.Operations() {
			route := method + " " + path
			for _, p := range op.Parameters {
				facts = append(facts, fieldFacts(route+" "+p.Value.In+" "+p.Value.Name, p.Value.Schema)...)
			}
			if op.RequestBody != nil {
				add(route+" takes", op.RequestBody.Value.Content)
			}
			for status, response := range op.Responses.Map() {
				add(route+" "+status, response.Value.Content)
			}
		}
	}
	keepsFacts(t, current, "api-fields.txt", func() []string { return facts })
}

// fieldFacts gives the path of each field, with its types and its listed values.
func fieldFacts(path string, ref *openapi3.SchemaRef) (facts []string) {
	if ref == nil {
		return nil
	}
	schema := ref.Value
	for _, kind := range schema.Type.Slice() {
		if kind != openapi3.TypeObject && kind != openapi3.TypeArray {
			facts = append(facts, path+" "+kind)
		}
	}
	for _, value := range schema.Enum {
		facts = append(facts, fmt.Sprint(path, " = ", value))
	}
	for name, field := range schema.Properties {
		facts = append(facts, fieldFacts(path+"."+name, field)...)
	}
	for _, part := range slices.Concat(schema.AllOf, schema.AnyOf, schema.OneOf) {
		facts = append(facts, fieldFacts(path, part)...)
	}
	return slices.Concat(facts, fieldFacts(path+"[]", schema.Items), fieldFacts(path+".*", schema.AdditionalProperties.Schema))
}

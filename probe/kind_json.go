package probe

import (
	"encoding/json"
	"errors"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/capsync/capsync/guard"
)

// jsonKind reads figures from a JSON document by gjson paths.
type jsonKind struct{ mappings []mapping }

func newJSONKind(v *validation, c Config) kind {
	return jsonKind{mappings: v.mappings(c, func(path string) error {
		if strings.HasPrefix(path, "$.") || strings.HasPrefix(path, "$[") || strings.HasPrefix(path, ".") {
			return errors.New("must be a gjson path such as resources.core.limit, with no leading $ or dot")
		}
		return nil
	})}
}

func (k jsonKind) read(a *answer) (guard.Reading, *failure) {
	body, fault := a.document()
	if fault != nil {
		return guard.Reading{}, fault
	}
	if !validJSON(body) {
		return guard.Reading{}, &failure{ReasonMalformedBody, "the body is not valid JSON"}
	}
	a.notes.sawDialect("JSON")
	return readMappings(k.mappings, jsonDocument(body), a)
}

// validJSON uses the standard library, which bounds nesting. gjson's check recurses without end.
func validJSON(data []byte) bool { return json.Valid(data) }

type jsonDocument []byte

// each visits the value at a path, or each element if that is an array. Null is no value.
func (d jsonDocument) each(path string, visit func(text string)) {
	gjson.GetBytes(d, path).ForEach(func(key, value gjson.Result) bool {
		switch {
		case key.Type == gjson.String:
			visit("") // an object is no figure
			return false
		case value.Type != gjson.Null:
			visit(value.String())
		}
		return true
	})
}

func (d jsonDocument) tally(path string) (t tally) {
	d.each(path, func(text string) { t.add(scientific(text)) })
	return t
}

func (d jsonDocument) until(path string, c *clock) (latest figure) {
	d.each(path, func(text string) {
		f, _ := c.until(text, 1)
		latest = later(latest, f)
	})
	return latest
}

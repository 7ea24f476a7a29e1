package probe

import (
	"encoding/json"
	"errors"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/capsync/capsync/guard"
)

// jsonKind reads figures from a JSON document by gjson paths.
type jsonKind struct{ mappings []mapping }

func newJSONKind(v *validation, c Config) kind {
	return jsonKind{mappings: v.mappings(c, func(path string) (selector, error) {
		if strings.HasPrefix(path, "$.") || strings.HasPrefix(path, "$[") || strings.HasPrefix(path, ".") {
			return selector{}, errors.New("must be a gjson path such as resources.core.limit, with no leading $ or dot")
		}
		return selector{}, nil
	})}
}

func (k jsonKind) read(a *answer) (guard.Reading, *failure) {
	body, fault := a.document()
	if fault != nil {
		return guard.Reading{}, fault
	}
	if !json.Valid(body) { // it bounds nesting, where gjson's check recurses without end
		return guard.Reading{}, &failure{reasonMalformedBody, "the body is not valid JSON"}
	}
	a.notes.sawDialect("JSON")
	return readMappings(k.mappings, &jsonDocument{body, a.parsing}, a)
}

type jsonDocument struct {
	body    []byte
	parsing *parsing
}

// read gives the value at a path, or each element if that is an array. Null is no value.
func (d *jsonDocument) read(path string, parse func(text string) figure) ([]series, *failure) {
	const skimFactor = 8 // gjson skips text faster than it is validated
	if err := d.parsing.proceed(len(d.body) / skimFactor); err != nil {
		return nil, bodyFailure(err, maxDocumentBytes)
	}
	// gjson would close the gap where an element lacks the key, and so pair the wrong ones.
	array, key := path, ""
	if i := strings.LastIndex(path, "#."); i >= 0 && !strings.ContainsAny(path[i+2:], "|@#)]}") {
		array, key = strings.TrimSuffix(path[:i+1], ".#"), path[i+2:]
	}
	if array == "#" {
		array = "@this"
	}
	found := gjson.GetBytes(d.body, array)
	if key != "" && (!found.IsArray() || strings.Contains(array, "#.")) {
		found, key = gjson.GetBytes(d.body, path), "" // nested arrays, or a key named "#"
	}
	if found.Type == gjson.Null {
		return nil, nil
	}
	if !found.IsArray() {
		return []series{{figure: parse(found.String())}}, nil
	}
	var all []series
	length := 0
	found.ForEach(func(_, element gjson.Result) bool {
		if key != "" {
			element = element.Get(key)
		}
		if length++; element.Type != gjson.Null {
			all = append(all, series{[]label{{array, strconv.Itoa(length)}}, parse(element.String())})
		}
		return len(all) <= maxSeries && d.parsing.proceed(stepBytes) == nil
	})
	if len(all) > maxSeries {
		return nil, tooManySeries()
	}
	if key == "" { // arrays of bare values pair with those of the same length
		for i := range all {
			all[i].labels[0].name = strconv.Itoa(length)
		}
	}
	return all, bodyFailure(d.parsing.proceed(0), maxDocumentBytes)
}

func (d *jsonDocument) numbers(path string) ([]series, *failure) { return d.read(path, scientific) }

func (d *jsonDocument) times(path string, c *clock) ([]series, *failure) {
	return d.read(path, func(text string) figure {
		f, _ := c.until(text, 1)
		return f
	})
}

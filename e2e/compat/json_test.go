package compat

import (
	"go/types"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"

	"github.com/capsync/capsync/internal/testbed"
)

// No one scene brings out every field.
func TestJSONFieldsStay(t *testing.T) {
	dir, wire := "../..", "./client"
	if *release != "" {
		dir = *release
		if !exists(dir + "/client") {
			wire = "./internal/daemon"
		}
	}
	var facts []string
	for path, names := range map[string][]string{wire: {"Status", "RouteRequest", "RouteAnswer"}, "./guard": {"Record", "Override"}} {
		loaded := testbed.Must(packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes, Dir: dir}, path))
		for _, name := range names {
			facts = append(facts, jsonFields(name, loaded[0].Types.Scope().Lookup(name).Type())...)
		}
	}
	keepsFacts(t, "json-fields.txt", func() []string { return facts })
}

// jsonFields gives the path and the type of each field that encoding/json writes for typ.
func jsonFields(path string, typ types.Type) []string {
	if typ.String() == "time.Time" {
		return []string{path + " time"}
	}
	switch typ := typ.Underlying().(type) {
	case *types.Pointer:
		return jsonFields(path, typ.Elem())
	case *types.Slice:
		return jsonFields(path+"[]", typ.Elem())
	case *types.Map:
		return jsonFields(path+".*", typ.Elem())
	case *types.Struct:
		var facts []string
		for i := range typ.NumFields() {
			name, _, _ := strings.Cut(reflect.StructTag(typ.Tag(i)).Get("json"), ",")
			switch field := typ.Field(i); {
			case name == "" && field.Embedded():
				facts = append(facts, jsonFields(path, field.Type())...)
			case name != "-" && field.Exported():
				facts = append(facts, jsonFields(path+"."+name, field.Type())...)
			}
		}
		return facts
	default:
		return []string{path + " " + typ.String()}
	}
}

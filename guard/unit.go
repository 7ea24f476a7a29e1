package guard

import "strings"

// Unit gives the one spelling of a unit: its letters from a to z and its digits, in lower case, with an
// underscore between words. "Input-Tokens" is "input_tokens". It is empty for a name that has none of those.
func Unit(name string) string {
	separates := func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') }
	if !strings.ContainsFunc(name, separates) {
		return name
	}
	return strings.Join(strings.FieldsFunc(strings.ToLower(name), separates), "_")
}

// Spelled gives the amounts with each unit as Unit spells it. Two spellings of one unit add up.
func (a Amounts) Spelled() Amounts {
	spelled := make(Amounts, len(a))
	for name, n := range a {
		spelled[Unit(name)] += n
	}
	return spelled
}

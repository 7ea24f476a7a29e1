package guard

import (
	"cmp"
	"maps"
	"strings"
)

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

// Spends gives all that the amounts of one call take, under every name that a quota may have for it: tokens
// as a sum and in parts, dollars at some prices for a million, and one slot. What the call names itself stands.
func (a Amounts) Spends(prices Amounts) Amounts {
	if len(a) == 0 {
		return nil
	}
	all := Amounts{UnitConcurrency: 1}
	if tokens, named := a[UnitTokens]; named {
		all[UnitInput] = max(0, tokens-a[UnitOutput])
	} else if sum := a[UnitInput] + a[UnitOutput]; sum > 0 {
		all[UnitTokens] = sum
	}
	maps.Copy(all, a)
	if _, named := a[UnitUSD]; !named && len(prices) > 0 {
		input := cmp.Or(prices[UnitInput], prices[UnitTokens])
		all[UnitUSD] = (all[UnitInput]*input + all[UnitCached]*cmp.Or(prices[UnitCached], input) +
			all[UnitOutput]*cmp.Or(prices[UnitOutput], prices[UnitTokens])) / 1e6
		for unit, price := range prices {
			if !IsTokens(unit) {
				all[UnitUSD] += all[unit] * price / 1e6
			}
		}
	}
	return all
}

// IsTokens reports whether a unit is tokens, or a part of them.
func IsTokens(unit string) bool {
	return unit == UnitTokens || unit == UnitInput || unit == UnitOutput || unit == UnitCached
}

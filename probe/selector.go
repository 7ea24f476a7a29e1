package probe

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/common/model"
)

// selector picks series as PromQL does: name{label="a",other=~"b|c"}.
type selector struct {
	text, metric string
	matchers     []matcher
}

type matcher struct {
	label   string
	pattern *regexp.Regexp
	negated bool
	// only is the one value that passes, if the operator is "=".
	only *string
}

var matcherSyntax = regexp.MustCompile(`^\s*([a-zA-Z_]\w*)\s*(=~|!~|!=|=)\s*("(?:[^"\\]|\\.)*"|'[^']*')\s*(?:,|$)`)

// termSyntax finds the end of a selector: the first + outside quotes.
var termSyntax = regexp.MustCompile(`^(?:"(?:[^"\\]|\\.)*"|'[^']*'|[^+])*`)

// parseSum reads selectors that are joined by +.
func parseSum(expression string) (terms []selector, err error) {
	for more := true; more && err == nil; {
		text := termSyntax.FindString(expression)
		var term selector
		term, err = parseSelector(text)
		term.text = text
		terms = append(terms, term)
		expression, more = strings.CutPrefix(expression[len(text):], "+")
	}
	return terms, err
}

func parseSelector(s string) (selector, error) {
	name, rest, braced := strings.Cut(s, "{")
	rest, closed := strings.CutSuffix(strings.TrimSpace(rest), "}")
	sel := selector{metric: strings.TrimSpace(name)}
	if !model.LegacyValidation.IsValidMetricName(sel.metric) || braced != closed {
		return selector{}, errors.New(`must be a number or a selector such as name{label="value"}, with no function, and no operator but +`)
	}
	for strings.TrimSpace(rest) != "" {
		parts := matcherSyntax.FindStringSubmatch(rest)
		if parts == nil {
			return selector{}, fmt.Errorf(`has %q where label="value" belongs (or !=, =~, !~)`, rest)
		}
		m, err := newMatcher(parts[1], parts[2], parts[3])
		if err != nil {
			return selector{}, fmt.Errorf("has a bad value for label %s: %w", parts[1], err)
		}
		sel.matchers, rest = append(sel.matchers, m), rest[len(parts[0]):]
	}
	return sel, nil
}

func newMatcher(label, operator, quoted string) (matcher, error) {
	value := quoted[1 : len(quoted)-1]
	if quoted[0] == '"' {
		var err error
		if value, err = strconv.Unquote(quoted); err != nil {
			return matcher{}, err
		}
	}
	m := matcher{label: label, negated: operator[0] == '!'}
	if operator == "=" {
		m.only = new(value)
	}
	if !strings.HasSuffix(operator, "~") {
		value = regexp.QuoteMeta(value)
	}
	var err error
	m.pattern, err = regexp.Compile("^(?s:" + value + ")$")
	return m, err
}

func (m matcher) accepts(value string) bool { return m.pattern.MatchString(value) != m.negated }

func (s selector) matches(one series) bool {
	return !slices.ContainsFunc(s.matchers, func(m matcher) bool { return !m.accepts(one.label(m.label)) })
}

// excludes reports whether s refuses the one value that other takes for a label. Such a
// label tells two figures apart, as in quota{type="hard"} and quota{type="used"}.
func (s selector) excludes(other selector, label string) bool {
	return slices.ContainsFunc(other.matchers, func(pin matcher) bool {
		return pin.label == label && pin.only != nil &&
			slices.ContainsFunc(s.matchers, func(m matcher) bool { return m.label == label && !m.accepts(*pin.only) })
	})
}

package probe

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/model"
)

// selector picks series as PromQL does: name{label="a",other=~"b|c"}.
type selector struct {
	metric   string
	matchers []matcher
}

type matcher struct {
	label   string
	pattern *regexp.Regexp
	negated bool
}

var matcherSyntax = regexp.MustCompile(`^\s*([a-zA-Z_]\w*)\s*(=~|!~|!=|=)\s*("(?:[^"\\]|\\.)*"|'[^']*')\s*(?:,|$)`)

func parseSelector(s string) (selector, error) {
	name, rest, braced := strings.Cut(s, "{")
	rest, closed := strings.CutSuffix(strings.TrimSpace(rest), "}")
	sel := selector{metric: strings.TrimSpace(name)}
	if !model.LegacyValidation.IsValidMetricName(sel.metric) || braced != closed {
		return selector{}, errors.New(`must be a number or a selector such as name{label="value"}, with no function or operator`)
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
	if !strings.HasSuffix(operator, "~") {
		value = regexp.QuoteMeta(value)
	}
	pattern, err := regexp.Compile("^(?s:" + value + ")$")
	return matcher{label: label, pattern: pattern, negated: operator[0] == '!'}, err
}

// matches takes a missing label as an empty one.
func (s selector) matches(labels []*dto.LabelPair) bool {
	for _, m := range s.matchers {
		value := ""
		for _, l := range labels {
			if l.GetName() == m.label {
				value = l.GetValue()
			}
		}
		if m.pattern.MatchString(value) == m.negated {
			return false
		}
	}
	return true
}

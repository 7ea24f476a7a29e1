package probe

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/capsync/capsync/guard"
)

// maxSampleBytes bounds the line of a wanted series. Other lines may be of any length.
const maxSampleBytes = 16 << 10

// prometheusKind reads figures from metrics in the text format. It streams
// them and parses only the lines of the metrics that it wants, one at a time.
type prometheusKind struct {
	mappings []mapping
	// wanted holds the selectors by metric name, and then by their text.
	wanted map[string]map[string]selector
}

func newPrometheusKind(v *validation, c Config) kind {
	k := prometheusKind{wanted: map[string]map[string]selector{}}
	k.mappings = v.mappings(c, func(expression string) error {
		s, err := parseSelector(expression)
		if k.wanted[s.metric] == nil {
			k.wanted[s.metric] = map[string]selector{}
		}
		k.wanted[s.metric][expression] = s
		return err
	})
	return k
}

func (k prometheusKind) read(a *answer) (guard.Reading, *failure) {
	body, err := a.open(maxMetricsBytes)
	found := scrape{}
	if err == nil {
		err = k.stream(body, found, a.deadline)
	}
	if err != nil {
		return guard.Reading{}, bodyFailure(err, maxMetricsBytes)
	}
	a.notes.sawDialect("Prometheus text format")
	return readMappings(k.mappings, found, a)
}

func (k prometheusKind) stream(body io.Reader, found scrape, deadline time.Time) error {
	lines := bufio.NewReaderSize(body, maxSampleBytes)
	parser := expfmt.NewTextParser(model.UTF8Validation)
	for midLine := false; ; {
		line, err := lines.ReadSlice('\n')
		tooLong := errors.Is(err, bufio.ErrBufferFull)
		if err != nil && !tooLong && !errors.Is(err, io.EOF) {
			return err
		}
		line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte(byteOrderMark)))
		if end := bytes.IndexAny(line, "{ \t"); !midLine && end > 0 && k.wanted[string(line[:end])] != nil {
			metric := string(line[:end])
			if tooLong || !found.add(&parser, metric, k.wanted[metric], line) {
				return fail(ReasonMalformedBody, "a sample of %s is not in the Prometheus text format, or is over %d KiB", metric, maxSampleBytes>>10)
			}
			// A little compressed input can hold more samples than can be parsed in time.
			if !deadline.IsZero() && time.Now().After(deadline) {
				return &failure{ReasonTimeout, "the metrics could not be read within the probe's timeout"}
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		midLine = tooLong
	}
}

// scrape holds the tally of each selector.
type scrape map[string]tally

// add counts one sample for the selectors that match it, and reports whether it could be parsed.
func (s scrape) add(parser *expfmt.TextParser, metric string, selectors map[string]selector, line []byte) bool {
	families, err := parser.TextToMetricFamilies(io.MultiReader(bytes.NewReader(line), bytes.NewReader([]byte{'\n'})))
	if err != nil {
		return false
	}
	for _, sample := range families[metric].GetMetric() {
		for expression, sel := range selectors {
			if sel.matches(sample.GetLabel()) {
				t := s[expression]
				t.add(known(sample.GetUntyped().GetValue()))
				s[expression] = t
			}
		}
	}
	return true
}

func (s scrape) tally(expression string) tally { return s[expression] }

func (s scrape) until(expression string, c *clock) figure {
	t := s[expression]
	if t.count == 0 || t.bad {
		return figure{}
	}
	f, _ := c.untilNumber(t.max, 1)
	return f
}

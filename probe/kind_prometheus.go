package probe

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"maps"
	"slices"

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
	// sums holds the selectors that each expression adds.
	sums map[string][]selector
}

func newPrometheusKind(v *validation, c Config) kind {
	k := prometheusKind{wanted: map[string]map[string]selector{}, sums: map[string][]selector{}}
	k.mappings = v.mappings(c, func(expression string) (selector, error) {
		terms, err := parseSum(expression)
		for _, s := range terms {
			if k.wanted[s.metric] == nil {
				k.wanted[s.metric] = map[string]selector{}
			}
			k.wanted[s.metric][s.text] = s
		}
		k.sums[expression] = terms
		return terms[0], err
	})
	return k
}

func (k prometheusKind) read(a *answer) (guard.Reading, *failure) {
	body, err := a.open(maxMetricsBytes)
	found := &scrape{sums: k.sums, matched: map[string][]series{}}
	if err == nil {
		err = k.stream(body, found, a.parsing)
	}
	if err != nil {
		return guard.Reading{}, bodyFailure(err, maxMetricsBytes)
	}
	a.notes.sawDialect("Prometheus text format")
	return readMappings(k.mappings, found, a)
}

func (k prometheusKind) stream(body io.Reader, found *scrape, work *parsing) error {
	lines := bufio.NewReaderSize(body, maxSampleBytes)
	parser := expfmt.NewTextParser(model.UTF8Validation)
	for midLine := false; ; {
		line, err := lines.ReadSlice('\n')
		tooLong := errors.Is(err, bufio.ErrBufferFull)
		if err != nil && !tooLong && !errors.Is(err, io.EOF) {
			return err
		}
		line = bytes.TrimSpace(line)
		if end := bytes.IndexAny(line, "{ \t"); !midLine && end > 0 && k.wanted[string(line[:end])] != nil {
			metric := string(line[:end])
			if tooLong || !found.add(&parser, metric, k.wanted[metric], line) {
				return fail(reasonMalformedBody, "a sample of %s is not in the Prometheus text format, or is over %d KiB", metric, maxSampleBytes>>10)
			}
			if found.count > maxSeries {
				return tooManySeries()
			}
			if err := work.proceed(stepBytes); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		midLine = tooLong
	}
}

// scrape holds the series that each selector matched.
type scrape struct {
	sums    map[string][]selector
	matched map[string][]series
	count   int
}

// add keeps one sample for the selectors that match it, and reports whether it could be parsed.
func (s *scrape) add(parser *expfmt.TextParser, metric string, selectors map[string]selector, line []byte) bool {
	families, err := parser.TextToMetricFamilies(io.MultiReader(bytes.NewReader(line), bytes.NewReader([]byte{'\n'})))
	if err != nil {
		return false
	}
	for _, sample := range families[metric].GetMetric() {
		one := series{figure: known(sample.GetUntyped().GetValue())}
		for _, l := range sample.GetLabel() {
			one.labels = append(one.labels, label{l.GetName(), l.GetValue()})
		}
		for expression, sel := range selectors {
			if sel.matches(one) {
				s.matched[expression] = append(s.matched[expression], one)
				s.count++
			}
		}
	}
	return true
}

// numbers adds the series of an expression's selectors that have the same labels.
func (s *scrape) numbers(expression string) ([]series, *failure) {
	terms := s.sums[expression]
	sums := s.matched[terms[0].text]
	for _, term := range terms[1:] {
		more := s.matched[term.text]
		names := sharedLabels(terms[0], term, sums, more)
		left, right := groupBy(names, sums), groupBy(names, more)
		keys := slices.Sorted(maps.Keys(left))
		if !slices.Equal(keys, slices.Sorted(maps.Keys(right))) {
			return nil, fail(reasonMissingFigure, "a value in %s has none with the same labels to add to it", expression)
		}
		sums = nil
		for _, key := range keys {
			all := slices.Concat(left[key], right[key])
			sum := series{figure: merge(all, aggregateSum).figure}
			for _, name := range names {
				sum.labels = append(sum.labels, label{name, all[0].label(name)})
			}
			sums = append(sums, sum)
		}
	}
	return sums, nil
}

func (s *scrape) times(expression string, c *clock) ([]series, *failure) {
	all, _ := s.numbers(expression) // a reset may be missing
	all = slices.Clone(all)
	for i := range all {
		all[i].figure, _ = c.untilNumber(all[i].value, 1)
	}
	return all, nil
}

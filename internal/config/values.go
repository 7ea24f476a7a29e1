package config

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// maxDuration keeps sums and multiples of durations far from overflow.
const maxDuration = 30 * 24 * time.Hour

// reader turns a value into a setting. One that may meet a secret doesn't quote the value in its error.
type reader[T any] func(cty.Value) (T, error)

// into stores what a reader gives.
func into[T any](dst *T, read reader[T]) setter {
	return func(v cty.Value) error {
		value, err := read(v)
		if err == nil {
			*dst = value
		}
		return err
	}
}

func ignored(cty.Value) error { return nil }

// optional is for a setting whose absence differs from its zero.
func optional[T any](read reader[T]) reader[*T] {
	return func(v cty.Value) (*T, error) {
		value, err := read(v)
		return &value, err
	}
}

// parsed reads a setting that is written as text.
func parsed[T any](parse func(string) (T, error)) reader[T] {
	return func(v cty.Value) (T, error) {
		s, err := str(v)
		if err != nil {
			var zero T
			return zero, err
		}
		return parse(s)
	}
}

func str(v cty.Value) (string, error) {
	if v.IsNull() {
		return "", errors.New("must not be null")
	}
	if v.Type() == cty.Number && outOfRange(v) {
		return "", errors.New("the number is out of range")
	}
	s, err := convert.Convert(v, cty.String)
	if err != nil {
		return "", errors.New("must be a single value, not a list or a map")
	}
	return s.AsString(), nil
}

func boolean(v cty.Value) (bool, error) {
	word, err := oneOf("true", "false")(v)
	return word == "true", err
}

func oneOf[T ~string](known ...T) reader[T] {
	return parsed(func(s string) (T, error) { return choose(s, known...) })
}

// number reads a number within bounds, which rule puts in words.
func number(rule string, within func(float64) bool) reader[float64] {
	return parsed(func(s string) (float64, error) {
		n, err := strconv.ParseFloat(strings.TrimSpace(s), 64)
		if err != nil || math.IsNaN(n) || math.IsInf(n, 0) || !within(n) {
			return 0, fmt.Errorf("%q is not %s", s, rule)
		}
		return n, nil
	})
}

func positive(v cty.Value) (float64, error) {
	return number("a number above 0", func(n float64) bool { return n > 0 })(v)
}

func notNegative(v cty.Value) (float64, error) {
	return number("a number of zero or more", func(n float64) bool { return n >= 0 })(v)
}

func percent(v cty.Value) (float64, error) {
	return number("a number from 0 to 100", func(n float64) bool { return n >= 0 && n <= 100 })(v)
}

func whole(lowest, highest int) reader[int] {
	read := number(fmt.Sprintf("a whole number from %d to %d", lowest, highest), func(n float64) bool {
		return n == math.Trunc(n) && n >= float64(lowest) && n <= float64(highest)
	})
	return func(v cty.Value) (int, error) {
		n, err := read(v)
		return int(n), err
	}
}

func port(v cty.Value) (int, error) { return whole(1, math.MaxUint16)(v) }

func duration(shortest time.Duration) reader[time.Duration] {
	return parsed(func(s string) (time.Duration, error) {
		d, err := time.ParseDuration(strings.TrimSpace(s))
		switch {
		case err != nil:
			return 0, fmt.Errorf(`%q is not a duration with a unit, such as "500ms", "2s", "10m" or "1h"`, s)
		case d < shortest || d > maxDuration:
			return 0, fmt.Errorf("%q is not from %v to %.0fh", s, shortest, maxDuration.Hours())
		}
		return d, nil
	})
}

func listOf[T any](read reader[T]) reader[[]T] {
	return func(v cty.Value) ([]T, error) {
		if t := v.Type(); !t.IsTupleType() && !t.IsListType() {
			return nil, errors.New("must be a list, in square brackets")
		}
		var list []T
		for _, element := range v.AsValueSlice() {
			item, err := read(element)
			if err != nil {
				return nil, err
			}
			list = append(list, item)
		}
		return list, nil
	}
}

// someOf reads a list that may not be empty.
func someOf[T any](read reader[T]) reader[[]T] {
	return func(v cty.Value) ([]T, error) {
		list, err := listOf(read)(v)
		if err == nil && len(list) == 0 {
			err = errors.New("is empty: name at least one, or leave it out for the default")
		}
		return list, err
	}
}

func mapOf[T any](read reader[T]) reader[map[string]T] {
	return func(v cty.Value) (map[string]T, error) {
		if t := v.Type(); !t.IsObjectType() && !t.IsMapType() {
			return nil, errors.New("must be a map, such as { name = value }")
		}
		items := map[string]T{}
		for name, element := range v.Elements() {
			item, err := read(element)
			if err != nil {
				// Not the name: "Authorization: Bearer …" is a likely slip.
				return nil, fmt.Errorf("an entry: %w", err)
			}
			items[name.AsString()] = item
		}
		return items, nil
	}
}

// path reads the name of a file that capsync can open. Empty means none.
func (d *decoder) path(v cty.Value) (string, error) {
	path, err := str(v)
	if err != nil || path == "" {
		return "", err
	}
	path = d.resolve(path)
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && info.IsDir() {
		return "", fmt.Errorf("%s is a folder, not a file", path)
	}
	return path, nil
}

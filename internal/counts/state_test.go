package counts

import (
	"bytes"
	"compress/gzip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/quota"
	"github.com/capsync/capsync/internal/testbed"
)

func gzipped(content string) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	testbed.Must(w.Write([]byte(content)))
	testbed.Must(0, w.Close())
	return packed.Bytes()
}

func TestTheGrantersStateKeepsItsFormat(t *testing.T) {
	noon := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	want := State{
		V: 1, Added: map[string]time.Time{"ab": noon},
		At:       noon,
		Counts:   map[string]quota.Count{"c": {Spent: []quota.Spend{{At: noon, Amount: 3}}, Until: noon}},
		Promises: map[string][]quota.Promise{"p": {{Amount: guard.Amounts{"tokens": 5}, Until: noon}}},
	}
	stored := strings.ReplaceAll(`{"v":1,"at":NOON,"counts":{"c":{"spent":[{"at":NOON,"amount":3}],"until":NOON}},"open":["r-1"],"added":{"ab":NOON},`+
		`"promises":{"p":[{"amount":{"tokens":5},"until":NOON,"trial":true,"limits":{"tokens":9}}]}}`, "NOON", `"2026-01-01T12:00:00Z"`)
	for _, packed := range [][]byte{gzipped(stored), testbed.Must(want.Encode())} {
		if got, err := DecodeState(packed); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v, want %+v", got, err, want)
		}
	}
}

func TestOnlyAMissingStateIsAFreshStart(t *testing.T) {
	if _, err := DecodeState(nil); err != nil {
		t.Error(err)
	}
	whole := gzipped(`{"v":1}`)
	for name, c := range map[string]struct {
		packed []byte
		want   string
	}{
		"empty":      {[]byte{}, "damaged"},
		"cut short":  {whole[:len(whole)-1], "damaged"},
		"no JSON":    {gzipped("{"), "damaged"},
		"no version": {gzipped("{}"), "lacks its version"},
		"newer":      {gzipped(`{"v":2}`), "run that release"},
	} {
		if _, err := DecodeState(c.packed); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

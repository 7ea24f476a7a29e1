package guard_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/capsync/capsync/guard"
)

func storedRecord(t *testing.T) string {
	data, err := os.ReadFile("testdata/record-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(data))
}

func TestAStoredRecordOpensWhole(t *testing.T) {
	stored := storedRecord(t)
	record, err := guard.ParseRecord([]byte(stored))
	if err != nil {
		t.Fatal(err)
	}
	if again, _ := json.Marshal(record); string(again) != stored {
		t.Errorf("written again it is\n%s\nwant\n%s", again, stored)
	}
}

func TestParseRecord(t *testing.T) {
	for _, c := range []struct{ from, to, wantErr string }{
		{`"v":1`, `"v":2,"from_a_later_release":[1]`, ""},
		{`"v":1`, `"v":0`, "format version"},
		{`{`, `[`, "read record"},
		{`"warn"`, `"maybe"`, `routing "maybe"`},
		{`"rank":3`, `"rank":9`, "rank 9"},
		{`"headroom_pct":0`, `"headroom_pct":101`, "0 to 100"},
		{`"limit":1000`, `"limit":0`, "limit 0"},
	} {
		_, err := guard.ParseRecord([]byte(strings.Replace(storedRecord(t), c.from, c.to, 1)))
		if (err == nil) != (c.wantErr == "") || err != nil && !strings.Contains(err.Error(), c.wantErr) {
			t.Errorf("with %s: got %v, want %q", c.to, err, c.wantErr)
		}
	}
}

package counts

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/capsync/capsync/internal/quota"
	"github.com/capsync/capsync/internal/testbed"
)

func fixture() (content []byte, holds map[string]quota.Count) {
	midnight := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	morning := midnight.Add(6*time.Hour + 30*time.Minute)
	return testbed.Must(os.ReadFile("testdata/v1.json")), map[string]quota.Count{
		"gpt-4o//usd":            {Spent: []quota.Spend{{At: midnight, Amount: 2.5}, {At: morning.Add(250 * time.Millisecond), Amount: 5}}},
		"gpt-4o/azure-eu/tokens": {Spent: []quota.Spend{{At: morning, Amount: 50000}}},
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) (*Store, map[string]quota.Count) {
	t.Helper()
	s, state, err := Open(dir)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s, state.Counts
}

func dirWith(t *testing.T, content []byte) string {
	t.Helper()
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, fileName), content, 0o600))
	return dir
}

func wantRefused(t *testing.T, dir, why string) {
	t.Helper()
	if _, _, err := Open(dir); err == nil || !strings.Contains(err.Error(), dir) || !strings.Contains(err.Error(), why) {
		t.Errorf("got %v, want an error with %s and %q", err, dir, why)
	}
}

func TestANewFolderStartsFreshAndKeepsVersion1(t *testing.T) {
	content, counts := fixture()
	dir := filepath.Join(t.TempDir(), "state", "capsync")
	s, got := open(t, dir)
	if len(got) > 0 {
		t.Fatalf("a new folder holds %v", got)
	}
	must(t, s.Close())
	if s.Save(State{Counts: counts}) == nil {
		t.Error("a closed store saved")
	}
	s, _ = open(t, dir)
	must(t, s.Save(State{Counts: counts}))
	if got := testbed.Must(os.ReadFile(filepath.Join(dir, fileName))); !bytes.Equal(got, content) {
		t.Errorf("stored %s", got)
	}
}

func TestVersion1Opens(t *testing.T) {
	content, want := fixture()
	var indented bytes.Buffer
	must(t, json.Indent(&indented, content, "", "  "))
	for _, saved := range []string{
		string(content),
		strings.Replace(string(content), "{", `{"later":true,`, 1),
		"\ufeff" + strings.ReplaceAll(indented.String(), "\n", "\r\n"),
	} {
		if _, got := open(t, dirWith(t, []byte(saved))); !reflect.DeepEqual(got, want) {
			t.Errorf("%s\ngave %v", saved, got)
		}
	}
}

func TestDamageIsRefusedAndLeftAsItIs(t *testing.T) {
	content, _ := fixture()
	for saved, why := range map[string]string{
		"": "is damaged", "{}": "is damaged", "null": "is damaged", `{"v":1}`: "is damaged", "\x00\x00\x00\x00": "is damaged",
		string(content[:100]): "is damaged",
		strings.Replace(string(content), "50000", "10000", 1): "checksum",
		`{"v":2,"crc32":"another shape"}`:                     "newer release",
	} {
		dir := dirWith(t, []byte(saved))
		wantRefused(t, dir, why)
		wantRefused(t, dir, why)
		if got := testbed.Must(os.ReadFile(filepath.Join(dir, fileName))); string(got) != saved {
			t.Errorf("%q became %q", saved, got)
		}
	}
}

func TestNoCutOrFlippedBitGivesOtherCounts(t *testing.T) {
	content, want := fixture()
	for i := range content {
		variants := [][]byte{content[:i]}
		for bit := range 8 {
			flipped := bytes.Clone(content)
			flipped[i] ^= 1 << bit
			variants = append(variants, flipped)
		}
		for _, variant := range variants {
			if got, err := decode(variant); err == nil && !reflect.DeepEqual(got.Counts, want) {
				t.Fatalf("%s\ngave %v", variant, got)
			}
		}
	}
}

func TestAnUnusableFolderIsNamed(t *testing.T) {
	const remedy = "set data_dir to a folder"
	wantRefused(t, "", remedy)
	aFile := filepath.Join(dirWith(t, nil), fileName)
	wantRefused(t, aFile, remedy)
	wantRefused(t, filepath.Join(aFile, "below"), remedy)
	dir := t.TempDir()
	must(t, os.Symlink(filepath.Join(dir, "not-mounted", fileName), filepath.Join(dir, fileName)))
	wantRefused(t, dir, remedy)

	dir = t.TempDir()
	s, _ := open(t, dir)
	must(t, os.RemoveAll(dir))
	if err := s.Save(State{}); err == nil || !strings.Contains(err.Error(), dir) {
		t.Errorf("a Save in a folder that is gone gave %v", err)
	}
}

const saverDir = "CAPSYNC_TEST_SAVE_IN"

// TestMain can stand in for a daemon: it saves a rising count, and prints each that Save has taken.
func TestMain(m *testing.M) {
	dir := os.Getenv(saverDir)
	if dir == "" {
		os.Exit(m.Run())
	}
	s, _, err := Open(dir)
	testbed.Must(s, err)
	for n := 1; n < 1e6 && s.Save(State{Counts: map[string]quota.Count{"q": {Spent: []quota.Spend{{Amount: float64(n)}}}}}) == nil; n++ {
		fmt.Println(n)
	}
}

func TestAKilledDaemonLeavesItsCountsAndNoLock(t *testing.T) {
	dir := t.TempDir()
	saver := exec.CommandContext(t.Context(), os.Args[0])
	saver.Env = append(os.Environ(), saverDir+"="+dir)
	lines := bufio.NewScanner(testbed.Must(saver.StdoutPipe()))
	must(t, saver.Start())
	saved := 0
	for lines.Scan() {
		if saved = testbed.Must(strconv.Atoi(lines.Text())); saved == 3 {
			wantRefused(t, dir, "in use by another capsync daemon")
			must(t, saver.Process.Kill())
		}
	}
	if saver.Wait() == nil {
		t.Fatal("the saver ended by itself")
	}
	must(t, os.WriteFile(filepath.Join(dir, ".counts.json123"), []byte("{"), 0o600))
	if _, got := open(t, dir); got["q"].Total() < float64(saved) {
		t.Errorf("%d was saved, but %v is stored", saved, got)
	}
	if left := testbed.Must(os.ReadDir(dir)); len(left) != 2 {
		t.Errorf("the folder holds %v", left)
	}
}

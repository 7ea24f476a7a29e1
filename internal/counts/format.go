package counts

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/capsync/capsync/internal/granting"
	"github.com/capsync/capsync/internal/quota"
	"github.com/capsync/capsync/internal/text"
)

// version rises only for a change that an older release must not ignore. A new field needs none.
const version = 1

var errNewer = errors.New("a newer release of capsync wrote it")

// file is the stored JSON.
type file struct {
	V int `json:"v"`
	// CRC32 is the IEEE checksum of Counts, less white space. JSON alone would not show a changed digit.
	CRC32    uint32                     `json:"crc32"`
	Counts   json.RawMessage            `json:"counts"`
	Settled  granting.Settled           `json:"settled,omitzero"`
	Promises map[string][]quota.Promise `json:"promises,omitempty"`
}

func encode(s State) ([]byte, error) {
	counts, err := json.Marshal(s.Counts)
	if err != nil {
		return nil, err
	}
	content, err := json.Marshal(file{V: version, CRC32: crc32.ChecksumIEEE(counts), Counts: counts, Settled: s.Settled, Promises: s.Promises})
	return append(content, '\n'), err
}

func decode(content []byte) (s State, err error) {
	var f file
	err = json.Unmarshal(text.Decode(content), &f)
	var counts bytes.Buffer
	switch {
	case f.V > version:
		return s, fmt.Errorf("%w, in version %d of the format", errNewer, f.V)
	case err != nil:
		return s, err
	case f.V < 1 || json.Compact(&counts, f.Counts) != nil:
		return s, errors.New("it lacks its version or its counts")
	case crc32.ChecksumIEEE(counts.Bytes()) != f.CRC32:
		return s, errors.New("its checksum is wrong")
	}
	s.Settled, s.Promises = f.Settled, f.Promises
	err = json.Unmarshal(f.Counts, &s.Counts)
	return s, err
}

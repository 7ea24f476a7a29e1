package counts

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/capsync/capsync/internal/granting"
	"github.com/capsync/capsync/internal/quota"
)

// maxStateBytes bounds what a state may unpack to.
const maxStateBytes = 64 << 20

// State is what a granter leaves for the next, so that the two grant nothing twice. Peers keep it in their registry, as this JSON.
// A daemon without peers keeps its Counts, Promises and Settled in data_dir.
type State struct {
	V        int                        `json:"v"`
	At       time.Time                  `json:"at,omitzero"`
	Counts   map[string]quota.Count     `json:"counts,omitempty"`
	Promises map[string][]quota.Promise `json:"promises,omitempty"`
	// Added maps the digest of each data_dir's counts that it includes to when those no longer matter.
	Added   map[string]time.Time `json:"added,omitempty"`
	Settled granting.Settled     `json:"settled,omitzero"`
}

// Encode gives JSON in gzip, which has a checksum, and fits more into one key.
func (s State) Encode() ([]byte, error) {
	s.V = version
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed) // the level is valid
	err := errors.Join(json.NewEncoder(w).Encode(s), w.Close())
	return packed.Bytes(), err
}

// DecodeState reads what Encode gave. Only nil is a fresh start.
func DecodeState(packed []byte) (s State, err error) {
	if packed == nil {
		return s, nil
	}
	var content []byte
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		content, err = io.ReadAll(io.LimitReader(r, maxStateBytes))
	}
	if err == nil {
		err = json.Unmarshal(content, &s)
	}
	switch {
	case s.V > version:
		return State{}, fmt.Errorf("read the granter's state in the registry: %w: run that release, %s", errNewer, remedy)
	case err == nil && s.V < 1:
		err = errors.New("it lacks its version")
	}
	if err != nil {
		return State{}, fmt.Errorf("the granter's state in the registry is damaged: %w: restore it, %s", err, remedy)
	}
	return s, nil
}

package receipt

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/go-jose/go-jose/v4"

	"github.com/capsync/capsync/internal/text"
)

// KeySet is the public keys that a verifier trusts. The zero value trusts none.
type KeySet struct {
	keys []jose.JSONWebKey
	// members is the JWKS as it was read, so that writing it back loses nothing.
	members []json.RawMessage
}

type wireKeySet struct {
	Keys []json.RawMessage `json:"keys"`
}

// parseKeySet reads a JWKS. It passes over keys that receipts do not use, such
// as RSA keys, and refuses private ones. A key with no kid goes by its thumbprint.
func parseKeySet(data []byte) (KeySet, error) {
	var wire wireKeySet
	err := json.Unmarshal(data, &wire)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return KeySet{}, fmt.Errorf("not a JWKS: line %d is not valid JSON", 1+bytes.Count(data[:syntax.Offset], []byte("\n")))
	}
	if err != nil || wire.Keys == nil {
		return KeySet{}, errors.New(`not a JWKS: expected JSON of the form {"keys": [...]}`)
	}
	set := KeySet{members: wire.Keys}
	for i, member := range wire.Keys {
		var head struct{ Kty, Crv, Use, D string }
		if json.Unmarshal(member, &head) != nil || head.Kty == "" {
			return KeySet{}, fmt.Errorf("key %d is not a JWK", i+1)
		}
		if head.D != "" {
			return KeySet{}, fmt.Errorf(`key %d is private: remove its "d", since verifiers need only the public half`, i+1)
		}
		if head.Crv != "Ed25519" && head.Crv != "P-256" || head.Use == "enc" {
			continue
		}
		var jwk jose.JSONWebKey
		err := jwk.UnmarshalJSON(member)
		if err == nil {
			jwk.KeyID, err = idOf(jwk)
		}
		if err != nil {
			return KeySet{}, fmt.Errorf("key %d: %w", i+1, err)
		}
		set.keys = append(set.keys, jwk)
	}
	if len(set.keys) == 0 && len(wire.Keys) > 0 {
		return KeySet{}, errors.New("none of the keys is an Ed25519 or P-256 signing key")
	}
	return set, nil
}

// LoadKeySet reads a JWKS file once.
func LoadKeySet(path string) (KeySet, error) {
	f, err := OpenKeyFile(path)
	if err != nil {
		return KeySet{}, err
	}
	return f.set, nil
}

// With gives the set with the public half of k added. It fails if k's id is taken.
func (s KeySet) With(k *Key) (KeySet, error) {
	if slices.ContainsFunc(s.keys, func(have jose.JSONWebKey) bool { return have.KeyID == k.ID() }) {
		return KeySet{}, fmt.Errorf("the set already has a key with the id %q", k.ID())
	}
	public := k.jwk.Public()
	member, err := public.MarshalJSON()
	if err != nil {
		return KeySet{}, err
	}
	return KeySet{keys: append(slices.Clip(s.keys), public), members: append(slices.Clip(s.members), member)}, nil
}

// MarshalJSON gives the set as a JWKS.
func (s KeySet) MarshalJSON() ([]byte, error) {
	return json.Marshal(wireKeySet{Keys: append([]json.RawMessage{}, s.members...)})
}

// KeyFile is a JWKS file that is followed as it changes, so that keys rotate
// without a restart. It is safe for concurrent use.
type KeyFile struct {
	path string
	mu   sync.Mutex
	data []byte
	set  KeySet
}

// OpenKeyFile reads a JWKS file for the first time.
func OpenKeyFile(path string) (*KeyFile, error) {
	f := &KeyFile{path: path}
	if _, err := f.current(); err != nil {
		return nil, err
	}
	return f, nil
}

// current compares contents, since a quick rewrite can keep both size and time.
// With an error it gives the last good keys.
func (f *KeyFile) current() (KeySet, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	data, err := text.ReadFile(f.path)
	if err != nil || f.data != nil && bytes.Equal(data, f.data) {
		return f.set, err
	}
	set, err := parseKeySet(data)
	if err != nil {
		return f.set, fmt.Errorf("%s: %w", f.path, err)
	}
	f.data, f.set = data, set
	return set, nil
}

// Verify is KeySet.Verify with the keys that the file holds now. While the
// file is missing or half written, the last good keys hold.
func (f *KeyFile) Verify(token string, want Expect) (Claims, error) {
	set, unreadable := f.current()
	claims, err := set.Verify(token, want)
	if refused, ok := errors.AsType[*Error](err); ok && refused.Reason == reasonUnknownKey && unreadable != nil {
		refused.Detail += ", and the file cannot be read again: " + unreadable.Error()
	}
	return claims, err
}

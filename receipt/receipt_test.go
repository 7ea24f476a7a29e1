package receipt

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/text/encoding/unicode"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
)

const (
	goodHeader  = `{"alg":"EdDSA","typ":"headroom-receipt+jwt","kid":"k1"}`
	goodQuota   = `{"name":"requests","limit":10,"remaining":5}`
	goodPayload = `{"sub":"api-1","iat":1767225600,"exp":1767225660,"nonce":"n","quotas":[` + goodQuota + `]}`
)

func expected() Expect {
	return Expect{Instance: guard.Key{Node: "n1", ID: "api-1"}, Nonce: "n", At: time.Unix(1767225600, 0).UTC()}
}

// fixedKey is the same in every run, so that a fuzz finding can be repeated.
func fixedKey(seed byte) *Key {
	return testbed.Must(newKey(jose.JSONWebKey{KeyID: "k1", Key: ed25519.NewKeyFromSeed([]byte{seed, 31: 0})}))
}

func setOf(keys ...*Key) (set KeySet) {
	for _, k := range keys {
		set = testbed.Must(set.With(k))
	}
	return set
}

func encode(s string) string { return base64.RawURLEncoding.EncodeToString([]byte(s)) }

// signRaw signs any text at all, which Key.Sign would not.
func signRaw(k *Key, header, payload string) string {
	input := encode(header) + "." + encode(payload)
	return input + "." + encode(string(ed25519.Sign(k.jwk.Key.(ed25519.PrivateKey), []byte(input))))
}

func reasonOf(_ Claims, err error) guard.Reason {
	if refused, ok := errors.AsType[*Error](err); ok {
		return refused.Reason
	}
	if err != nil {
		return "not an *Error"
	}
	return ""
}

type verifyCase struct {
	token string
	want  guard.Reason
}

func verifyCases() map[string]verifyCase {
	key := fixedKey(1)
	header := func(old, with string) string {
		return signRaw(key, strings.Replace(goodHeader, old, with, 1), goodPayload)
	}
	claim := func(old, with string) string {
		return signRaw(key, goodHeader, strings.Replace(goodPayload, old, with, 1))
	}
	quotas := func(n int) string {
		var all []string
		for i := range n {
			all = append(all, strings.Replace(goodQuota, "requests", fmt.Sprint("q", i), 1))
		}
		return claim(goodQuota, strings.Join(all, ","))
	}
	good := signRaw(key, goodHeader, goodPayload)
	stranger := fixedKey(2)
	embedded := `"kid":"k1","jwk":` + string(setOf(stranger).members[0])
	return map[string]verifyCase{
		"good":                      {good + "\r\n", ""},
		"for node/id":               {claim("api-1", "n1/api-1"), ""},
		"typ as a media type":       {header("headroom", "application/Headroom"), ""},
		"expired within the skew":   {claim(`1767225600,"exp":1767225660`, `1767225500,"exp":1767225570`), ""},
		"early within the skew":     {claim("1767225600", "1767225629.5"), ""},
		"64 quotas":                 {quotas(64), ""},
		"signed by another key":     {signRaw(stranger, goodHeader, goodPayload), reasonBadSignature},
		"bringing its own key":      {signRaw(stranger, strings.Replace(goodHeader, `"kid":"k1"`, embedded, 1), goodPayload), reasonBadSignature},
		"changed after signing":     {strings.Replace(good, encode(goodPayload), encode(strings.Replace(goodPayload, ":5}", ":9}", 1)), 1), reasonBadSignature},
		"another key's algorithm":   {header("EdDSA", "ES256"), reasonBadSignature},
		"alg none":                  {encode(strings.Replace(goodHeader, "EdDSA", "none", 1)) + "." + encode(goodPayload) + ".", reasonBadAlgorithm},
		"alg HS256":                 {header("EdDSA", "HS256"), reasonBadAlgorithm},
		"an unknown kid":            {header("k1", "k2"), reasonUnknownKey},
		"no kid":                    {header(`,"kid":"k1"`, ""), reasonUnknownKey},
		"some other JWT":            {header(Type, "JWT"), reasonWrongType},
		"another instance":          {claim("api-1", "api-2"), reasonWrongInstance},
		"the same id, another node": {claim("api-1", "n2/api-1"), reasonWrongInstance},
		"an old nonce":              {claim(`"n"`, `"m"`), reasonReplayed},
		"no nonce":                  {claim(`"nonce":"n",`, ""), reasonReplayed},
		"expired":                   {claim(`1767225600,"exp":1767225660`, `1767225500,"exp":1767225569`), reasonExpired},
		"from the future":           {claim("1767225600", "1767225631"), reasonNotYetValid},
		"no exp":                    {claim(`"exp":1767225660,`, ""), reasonBadClaims},
		"exp in milliseconds":       {claim("1767225660", "1767225660000"), reasonBadClaims},
		"no remainder":              {claim(`,"remaining":5`, ""), reasonBadClaims},
		"an overdraft":              {claim(":5}", ":-5}"), ""},
		"a limit as text":           {claim(":10", `:"10"`), reasonBadClaims},
		"an escape in a name":       {claim("requests", `\u001b[2J`), reasonBadClaims},
		"one name twice":            {claim(goodQuota, goodQuota+","+goodQuota), reasonBadClaims},
		"no quota":                  {quotas(0), reasonBadClaims},
		"65 quotas":                 {quotas(65), reasonBadClaims},
		"a web page":                {"<html>", reasonMalformed},
		"too large":                 {claim(`"n"`, `"n","pad":"`+strings.Repeat("x", MaxBytes)+`"`), reasonMalformed},
	}
}

func TestVerifyNamesEachFailure(t *testing.T) {
	keys := setOf(fixedKey(1))
	for name, c := range verifyCases() {
		if got := reasonOf(keys.Verify(c.token, expected())); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAnEmptyExpectationWaivesNothing(t *testing.T) {
	keys, at := setOf(fixedKey(1)), expected().At
	for want, expect := range map[guard.Reason]Expect{
		reasonWrongInstance: {At: at, AnyNonce: true},
		reasonReplayed:      {At: at, AnyInstance: true},
		reasonExpired:       {At: at.Add(time.Hour), AnyInstance: true, AnyNonce: true},
		"":                  {At: at, AnyInstance: true, AnyNonce: true},
	} {
		if got := reasonOf(keys.Verify(verifyCases()["no nonce"].token, expect)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func jwksOf(keys ...*Key) string {
	return string(testbed.Must(json.MarshalIndent(setOf(keys...), "", " ")))
}

func TestKeysSurviveBeingSaved(t *testing.T) {
	at := expected().At
	claims := Claims{Subject: "api-1", Nonce: "n", Tier: "free", IssuedAt: at, Expiry: at.Add(time.Minute),
		Quotas: []guard.Quota{{Name: "a", Unit: "tokens", Limit: 9, ResetS: new(0.0), WindowS: new(60.0)}}}
	for _, algorithm := range []string{EdDSA, ES256} {
		for name, save := range map[string]func(string) string{
			"plain": func(s string) string { return s },
			"CRLF":  func(s string) string { return "\uFEFF" + strings.ReplaceAll(s, "\n", "\r\n") + "\r\n" },
			"UTF-16": func(s string) string {
				return testbed.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s))
			},
		} {
			made, dir := testbed.Must(GenerateKey(algorithm, "")), t.TempDir()
			key := testbed.Must(LoadKey(write(t, filepath.Join(dir, "key"), save(string(testbed.Must(made.PrivateJWK()))))))
			keys := testbed.Must(LoadKeySet(write(t, filepath.Join(dir, "jwks"), save(jwksOf(made)))))
			if got, err := keys.Verify(testbed.Must(key.Sign(claims)), expected()); err != nil || !reflect.DeepEqual(got, claims) {
				t.Errorf("%s, %s: got %+v, %v", algorithm, name, got, err)
			}
			if got := fmt.Sprintf("%+v", key); got != algorithm+" key "+made.ID() {
				t.Errorf("a key prints as %s", got)
			}
		}
	}
}

func TestPEMKeysGoByTheirThumbprint(t *testing.T) {
	ed, ec := testbed.Must(GenerateKey(EdDSA, "")), testbed.Must(GenerateKey(ES256, ""))
	block := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	for file, want := range map[string]*Key{
		block("PRIVATE KEY", testbed.Must(x509.MarshalPKCS8PrivateKey(ed.jwk.Key))):                                                         ed,
		block("EC PARAMETERS", []byte{6}) + block("EC PRIVATE KEY", testbed.Must(x509.MarshalECPrivateKey(ec.jwk.Key.(*ecdsa.PrivateKey)))): ec,
	} {
		if got, err := parseKey([]byte(file)); err != nil || got.ID() != want.ID() {
			t.Errorf("got %v, %v, want %v", got, err, want)
		}
	}
}

func TestKeysRotateWithoutARestart(t *testing.T) {
	old, next := testbed.Must(GenerateKey(EdDSA, "a")), testbed.Must(GenerateKey(EdDSA, "b"))
	path := write(t, filepath.Join(t.TempDir(), "keys.json"), jwksOf(old))
	file := testbed.Must(OpenKeyFile(path))
	for _, step := range []struct{ name, content, trusted string }{
		{"both", jwksOf(old, next), "ab"},
		{"the new one", jwksOf(next), "b"},
		{"half written", jwksOf(old)[:20], "b"},
		{"the same size", jwksOf(old), "a"},
		{"all revoked", jwksOf(), ""},
	} {
		write(t, path, step.content)
		trusted := ""
		for _, key := range []*Key{old, next} {
			token := testbed.Must(key.Sign(Claims{Subject: "s", Quotas: []guard.Quota{{Name: "q", Limit: 1}}}))
			if _, err := file.Verify(token, Expect{AnyInstance: true, AnyNonce: true}); err == nil {
				trusted += key.ID()
			} else if strings.Contains(err.Error(), "not a JWKS") != (step.name == "half written") {
				t.Errorf("%s: %v", step.name, err)
			}
		}
		if trusted != step.trusted {
			t.Errorf("%s: trusts %q, want %q", step.name, trusted, step.trusted)
		}
	}
}

func TestBadKeysAreNamed(t *testing.T) {
	const rsa = `{"kty":"RSA","n":"AQAB","e":"AQAB"}`
	key := fixedKey(1)
	private, public := string(testbed.Must(key.PrivateJWK())), string(setOf(key).members[0])
	for jwks, want := range map[string]string{
		"": "not a JWKS", "{\n\"keys\": [],}": "not a JWKS: line 2 ", public: "not a JWKS", `{"keys":[1]}`: "key 1 is not a JWK", `{"keys":[` + rsa + `]}`: "none of the keys",
		`{"keys":[` + private + `]}`: "key 1 is private", `{"keys":[{"kty":"EC","crv":"P-256","x":"AA","y":"AA"}]}`: "key 1: ",
	} {
		if _, err := parseKeySet([]byte(jwks)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", jwks, err, want)
		}
	}
	for _, bad := range []string{"", public, jwksOf(key), private[:40], `{"kty":"oct","k":"AQAB"}`} {
		if _, err := parseKey([]byte(bad)); err == nil {
			t.Errorf("%q was taken as a private key", bad)
		}
	}
	mixed := testbed.Must(testbed.Must(parseKeySet([]byte(`{"keys":[` + rsa + `,` + public + `]}`))).With(testbed.Must(GenerateKey(ES256, ""))))
	if _, err := mixed.With(key); err == nil || !strings.Contains(string(testbed.Must(json.Marshal(mixed))), rsa) {
		t.Errorf("a set must refuse a taken id (%v), and keep keys that it does not use", err)
	}
}

func TestHandler(t *testing.T) {
	key := fixedKey(1)
	with := func(remaining float64) Handler {
		return Handler{Key: key, Subject: "api-1", Quotas: func() []guard.Quota {
			return []guard.Quota{{Name: "requests", Limit: 10, Remaining: remaining, BurnPerS: new(1.0)}}
		}}
	}
	for _, c := range []struct {
		handler       Handler
		method, query string
		want          int
	}{
		{with(-3), http.MethodGet, "nonce=n", http.StatusOK},
		{with(1), http.MethodPost, "nonce=n", http.StatusMethodNotAllowed},
		{with(1), http.MethodGet, "", http.StatusBadRequest},
		{with(1), http.MethodGet, "nonce=" + strings.Repeat("n", 129), http.StatusBadRequest},
		{with(math.NaN()), http.MethodGet, "nonce=n", http.StatusInternalServerError},
		{Handler{}, http.MethodGet, "nonce=n", http.StatusInternalServerError},
	} {
		w := httptest.NewRecorder()
		c.handler.ServeHTTP(w, httptest.NewRequest(c.method, "/?"+c.query, nil))
		if w.Code != c.want || w.Header().Get("Cache-Control") != "no-store" {
			t.Errorf("%s ?%s: %d %v", c.method, c.query, w.Code, w.Header())
		}
		claims, err := setOf(key).Verify(w.Body.String(), Expect{Instance: guard.Key{ID: "api-1"}, Nonce: "n"})
		if c.want == http.StatusOK && (err != nil || claims.Quotas[0] != guard.Quota{Name: "requests", Limit: 10}) {
			t.Errorf("got %+v, %v", claims, err)
		}
	}
}

func FuzzVerify(f *testing.F) {
	for _, c := range verifyCases() {
		f.Add(c.token[:min(len(c.token), 1000)])
	}
	f.Add(goodPayload)
	key := fixedKey(1)
	keys := setOf(key)
	f.Fuzz(func(t *testing.T, input string) {
		// Signing the input takes it past the signature, to the parser of claims.
		for _, token := range []string{input, signRaw(key, goodHeader, input)} {
			claims, err := keys.Verify(token, expected())
			reading := guard.Reading{State: guard.Measured, Quotas: claims.Quotas}
			if err == nil && (reading.Validate() != nil || *reading.HeadroomPct() < 0 || *reading.HeadroomPct() > 100) {
				t.Errorf("accepted %+v", claims)
			}
			if err != nil && !strings.HasPrefix(string(reasonOf(claims, err)), "receipt_") {
				t.Errorf("no reason: %v", err)
			}
		}
	})
}

func FuzzKeys(f *testing.F) {
	f.Add(jwksOf(fixedKey(1)))
	f.Add(string(testbed.Must(fixedKey(1).PrivateJWK())))
	f.Add(string(testbed.Must(testbed.Must(GenerateKey(ES256, "")).PrivateJWK())))
	f.Fuzz(func(t *testing.T, input string) {
		if key, err := parseKey([]byte(input)); err == nil && key.ID() == "" {
			t.Error("a key without an id")
		}
		if set, err := parseKeySet([]byte(input)); err == nil {
			if again, err := parseKeySet(testbed.Must(json.Marshal(set))); err != nil || len(again.keys) != len(set.keys) {
				t.Errorf("the set does not survive being written: %v", err)
			}
		}
	})
}

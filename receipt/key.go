package receipt

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/capsync/capsync/internal/text"
)

// The algorithms that a receipt may be signed with.
const (
	EdDSA = string(jose.EdDSA)
	ES256 = string(jose.ES256)
)

// Key is a private key that signs receipts. It is safe for concurrent use.
type Key struct {
	jwk    jose.JSONWebKey
	signer jose.Signer
}

// GenerateKey makes an EdDSA or ES256 key. If id is empty, the key's RFC 7638 thumbprint is its id.
func GenerateKey(algorithm, id string) (*Key, error) {
	jwk := jose.JSONWebKey{KeyID: id}
	var err error
	switch algorithm {
	case EdDSA:
		_, jwk.Key, err = ed25519.GenerateKey(rand.Reader)
	case ES256:
		jwk.Key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	default:
		err = fmt.Errorf("algorithm %q is not %s or %s", algorithm, EdDSA, ES256)
	}
	if err != nil {
		return nil, err
	}
	return newKey(jwk)
}

// LoadKey reads a private key from a file: a JWK, or PEM as openssl writes it.
func LoadKey(path string) (*Key, error) {
	data, err := text.ReadFile(path)
	if err != nil {
		return nil, err
	}
	key, err := parseKey(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}

// parseKey reads a private JWK or PEM key. Its errors quote none of it.
func parseKey(data []byte) (*Key, error) {
	var jwk jose.JSONWebKey
	err := errors.New("no key")
	if data = bytes.TrimSpace(data); bytes.HasPrefix(data, []byte("{")) {
		if !json.Valid(data) {
			return nil, errors.New("the JWK is not valid JSON")
		}
		err = jwk.UnmarshalJSON(data)
	}
	for block, rest := pem.Decode(data); block != nil && err != nil; block, rest = pem.Decode(rest) {
		if jwk.Key, err = x509.ParsePKCS8PrivateKey(block.Bytes); err != nil {
			jwk.Key, err = x509.ParseECPrivateKey(block.Bytes)
		}
	}
	if err != nil || jwk.IsPublic() {
		return nil, errors.New("not a private key as a JWK or unencrypted PEM: `capsync receipt keygen` makes one")
	}
	return newKey(jwk)
}

func newKey(jwk jose.JSONWebKey) (*Key, error) {
	if jwk.Use, jwk.Algorithm = "sig", algorithmOf(jwk); jwk.Algorithm == "" {
		return nil, errors.New("the key is neither Ed25519 nor P-256")
	}
	var err error
	if jwk.KeyID, err = idOf(jwk); err != nil {
		return nil, err
	}
	signing := jose.SigningKey{Algorithm: jose.SignatureAlgorithm(jwk.Algorithm), Key: jwk}
	signer, err := jose.NewSigner(signing, new(jose.SignerOptions).WithType(Type))
	if err != nil {
		return nil, err
	}
	return &Key{jwk: jwk, signer: signer}, nil
}

// algorithmOf is empty for a key that receipts do not use.
func algorithmOf(jwk jose.JSONWebKey) string {
	switch public := jwk.Public().Key.(type) {
	case ed25519.PublicKey:
		return EdDSA
	case *ecdsa.PublicKey:
		if public.Curve == elliptic.P256() {
			return ES256
		}
	}
	return ""
}

func idOf(jwk jose.JSONWebKey) (string, error) {
	if jwk.KeyID != "" {
		return jwk.KeyID, nil
	}
	sum, err := jwk.Thumbprint(crypto.SHA256)
	return base64.RawURLEncoding.EncodeToString(sum), err
}

// ID is the kid that the key's receipts carry.
func (k *Key) ID() string { return k.jwk.KeyID }

// String names the key, so that printing one shows no secret.
func (k *Key) String() string { return k.jwk.Algorithm + " key " + k.ID() }

// PrivateJWK is the key as LoadKey reads it. It is a secret.
func (k *Key) PrivateJWK() ([]byte, error) { return json.MarshalIndent(k.jwk, "", "  ") }

// Sign gives the claims as a compact JWS. If IssuedAt is zero it is now, and
// if Expiry is zero it is DefaultTTL later.
func (k *Key) Sign(c Claims) (string, error) {
	if c.IssuedAt.IsZero() {
		c.IssuedAt = time.Now()
	}
	if c.Expiry.IsZero() {
		c.Expiry = c.IssuedAt.Add(DefaultTTL)
	}
	if err := c.validate(); err != nil {
		return "", fmt.Errorf("sign receipt: %w", err)
	}
	data, err := c.MarshalJSON()
	if err != nil {
		return "", fmt.Errorf("sign receipt: %w", err)
	}
	signed, err := k.signer.Sign(data)
	if err != nil {
		return "", fmt.Errorf("sign receipt: %w", err)
	}
	return signed.CompactSerialize()
}

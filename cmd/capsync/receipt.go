package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/text"
	"github.com/capsync/capsync/receipt"
)

// Where the receipt commands keep keys unless told otherwise.
const defaultKeyFile, defaultJWKSFile = "receipt-key.json", "keys.json"

func newReceiptCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "receipt",
		Short: "Make keys for, sign and verify headroom receipts",
		Example: `  capsync receipt keygen
  capsync receipt sign --sub api-1 --nonce n1 --quota requests=120/1000 | capsync receipt verify`,
	}
	cmd.AddCommand(newKeygenCommand(), newSignCommand(), newVerifyCommand())
	return cmd
}

type keygenOptions struct{ key, jwks, algorithm, id string }

func newKeygenCommand() *cobra.Command {
	var o keygenOptions
	cmd := &cobra.Command{
		Use:   "keygen",
		Short: "Make a private key, and add its public half to a JWKS file",
		Long: `Make a private key that only its owner can read, and add its public half to a JWKS file.
An existing key is never overwritten, and the keys already in the JWKS stay.`,
		Example: "  capsync receipt keygen --key receipt-key.json --jwks keys.json",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	cmd.Flags().StringVar(&o.key, "key", defaultKeyFile, "the file to create for the private key")
	cmd.Flags().StringVar(&o.jwks, "jwks", defaultJWKSFile, "the JWKS file to create or add to")
	cmd.Flags().StringVar(&o.algorithm, "alg", receipt.EdDSA, "EdDSA or ES256")
	cmd.Flags().StringVar(&o.id, "kid", "", "the key's id, if not its thumbprint")
	return cmd
}

func (o keygenOptions) run(cmd *cobra.Command) error {
	for _, known := range []string{receipt.EdDSA, receipt.ES256} {
		if strings.EqualFold(o.algorithm, known) {
			o.algorithm = known
		}
	}
	key, err := receipt.GenerateKey(o.algorithm, o.id)
	if err != nil {
		return usageError(err)
	}
	private, err := key.PrivateJWK()
	if err != nil {
		return err
	}
	file, err := os.OpenFile(o.key, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and a key is never overwritten: name another file with --key", o.key)
	}
	if err != nil {
		return err
	}
	// The key comes first: were --jwks the same file, it would then be refused, not replaced.
	_, err = file.Write(append(private, '\n'))
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = addToJWKS(o.jwks, key)
	}
	if err != nil {
		return errors.Join(err, os.Remove(o.key))
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), text.Clean(fmt.Sprintf("Wrote the private %v to %s, and its public half to %s.", key, o.key, o.jwks)))
	return err
}

// addToJWKS replaces the file in one step, since a daemon may be reading it.
func addToJWKS(path string, key *receipt.Key) error {
	set, err := receipt.LoadKeySet(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if set, err = set.With(key); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	public, err := json.MarshalIndent(set, "", "  ")
	if err != nil {
		return err
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return renameio.WriteFile(path, append(public, '\n'), 0o644, renameio.WithTempDir(filepath.Dir(path)), renameio.IgnoreUmask())
}

type signOptions struct {
	key    string
	claims receipt.Claims
	quotas []string
	ttl    time.Duration
}

func newSignCommand() *cobra.Command {
	var o signOptions
	cmd := &cobra.Command{
		Use:     "sign",
		Short:   "Sign a receipt and print it",
		Example: "  capsync receipt sign --sub api-1 --nonce n1 --quota requests=120/1000@30s --quota tokens=9000/50000",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&o.key, "key", defaultKeyFile, "the private key, as a JWK or PEM")
	flags.StringVar(&o.claims.Subject, "sub", "", "the instance's id or node/id")
	flags.StringVar(&o.claims.Nonce, "nonce", "", "the nonce that the verifier sent")
	flags.StringVar(&o.claims.Tier, "tier", "", "the instance's tier")
	flags.StringArrayVar(&o.quotas, "quota", nil, "a quota, as NAME=REMAINING/LIMIT with an optional @RESET")
	flags.DurationVar(&o.ttl, "ttl", receipt.DefaultTTL, "how long the receipt is in date")
	for _, name := range []string{"sub", "nonce", "quota"} {
		_ = cmd.MarkFlagRequired(name) // fails only for an unknown flag
	}
	return cmd
}

func (o signOptions) run(cmd *cobra.Command) error {
	for _, stated := range o.quotas {
		q, err := parseQuota(stated)
		if err != nil {
			return usageError(err)
		}
		o.claims.Quotas = append(o.claims.Quotas, q)
	}
	if o.ttl <= 0 {
		return usageError(errors.New("--ttl must be positive"))
	}
	key, err := receipt.LoadKey(o.key)
	if err != nil {
		return usageError(fmt.Errorf("--key: %w", err))
	}
	o.claims.Expiry = time.Now().Add(o.ttl)
	token, err := key.Sign(o.claims)
	if err != nil {
		return usageError(err)
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), token)
	return err
}

func parseQuota(s string) (guard.Quota, error) {
	malformed := fmt.Errorf("--quota %q must look like requests=120/1000 or requests=120/1000@30s", s)
	parts := regexp.MustCompile(`^([^=]+)=([\d.]+)/([\d.]+)(?:@(.+))?$`).FindStringSubmatch(strings.ReplaceAll(s, " ", ""))
	if parts == nil {
		return guard.Quota{}, malformed
	}
	remaining, badRemaining := strconv.ParseFloat(parts[2], 64)
	limit, badLimit := strconv.ParseFloat(parts[3], 64)
	reset, badReset := time.ParseDuration(cmp.Or(parts[4], "0s"))
	if cmp.Or(badRemaining, badLimit, badReset) != nil {
		return guard.Quota{}, malformed
	}
	q := guard.Quota{Name: parts[1], Remaining: remaining, Limit: limit}
	if parts[4] != "" {
		q.ResetS = new(reset.Seconds())
	}
	return q, q.Validate()
}

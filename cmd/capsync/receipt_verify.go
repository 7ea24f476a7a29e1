package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/terminal"
	"github.com/capsync/capsync/internal/text"
	"github.com/capsync/capsync/receipt"
)

// maxVerifyBytes holds the largest receipt inside a record, saved as UTF-16.
const maxVerifyBytes = 4 * receipt.MaxBytes

// reasonRecordDiffers is a good receipt in a record that states something else.
const reasonRecordDiffers guard.Reason = "record_differs"

type verifyOptions struct {
	jwks, at, subject, nonce string
	asJSON                   bool
}

// verifyReport is the JSON of `capsync receipt verify`.
type verifyReport struct {
	Valid       bool            `json:"valid"`
	Reason      guard.Reason    `json:"reason,omitempty"`
	Detail      string          `json:"detail,omitempty"`
	HeadroomPct *float64        `json:"headroom_pct,omitempty"`
	Claims      *receipt.Claims `json:"claims,omitempty"`
}

func newVerifyCommand() *cobra.Command {
	var o verifyOptions
	cmd := &cobra.Command{
		Use:   "verify [RECEIPT | FILE]",
		Short: "Verify a receipt, or the receipt in a record",
		Long: `Verify a receipt, given as it is, in a file, or on standard input. The file may also hold a
record or the output of capsync's Consul check. A record's receipt is checked as of its
observed_at, and must be for its instance and state its headroom.

The exit status is 0 for a good receipt, and 1 with the reason for any other.`,
		Example: `  capsync receipt verify --jwks keys.json record.json
  capsync receipt verify --jwks keys.json --sub api-1 --at 2026-01-01T00:00:00Z receipt.jws`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, strings.Join(args, "")) },
	}
	flags := cmd.Flags()
	flags.StringVar(&o.jwks, "jwks", defaultJWKSFile, "the JWKS file of trusted keys")
	flags.StringVar(&o.at, "at", "", "the time to check against, as RFC 3339 or epoch seconds (default: a record's observed_at, else now)")
	flags.StringVar(&o.subject, "sub", "", "the id or node/id that the receipt must be for")
	flags.StringVar(&o.nonce, "nonce", "", "the nonce that the receipt must repeat")
	flags.BoolVar(&o.asJSON, "json", false, "print JSON")
	return cmd
}

func (o verifyOptions) run(cmd *cobra.Command, source string) error {
	keys, err := receipt.LoadKeySet(o.jwks)
	if err != nil {
		return usageError(fmt.Errorf("--jwks: %w", err))
	}
	input, err := readReceipt(cmd.InOrStdin(), source)
	if err != nil {
		return err
	}
	record, err := asRecord(input)
	if err != nil {
		return err
	}
	want, err := o.expectation(cmd, record)
	if err != nil {
		return usageError(err)
	}
	claims, err := keys.Verify(record.Receipt, want)
	reading := guard.Reading{State: guard.Measured, Quotas: claims.Quotas}
	if err == nil && record.HeadroomPct != nil && math.Abs(*record.HeadroomPct-*reading.HeadroomPct()) > 0.05 {
		err = &receipt.Error{Reason: reasonRecordDiffers, Detail: fmt.Sprintf(
			"the record states %.1f%% headroom, and its receipt %.1f%%", *record.HeadroomPct, *reading.HeadroomPct())}
	}
	if refused, ok := errors.AsType[*receipt.Error](err); ok && o.asJSON {
		return exitError{code: exitFailed, err: printValue(cmd.OutOrStdout(), verifyReport{Reason: refused.Reason, Detail: refused.Detail})}
	}
	if err != nil {
		return err
	}
	if o.asJSON {
		return printValue(cmd.OutOrStdout(), verifyReport{Valid: true, HeadroomPct: reading.HeadroomPct(), Claims: &claims})
	}
	s := terminal.Of(cmd.OutOrStdout())
	lines := slices.Concat(
		s.Labelled("Valid", terminal.Green, fmt.Sprintf("%s had %.1f%% headroom at %s", claims.Subject, *reading.HeadroomPct(), claims.IssuedAt.Format(time.RFC3339))),
		quotaLines(s, claims.Quotas, claims.Quotas[guard.Binding(claims.Quotas)].Name))
	return terminal.Print(cmd.OutOrStdout(), lines)
}

// expectation takes from the record what the flags leave open. A flag that is given but empty waives nothing.
func (o verifyOptions) expectation(cmd *cobra.Command, record guard.Record) (receipt.Expect, error) {
	want := receipt.Expect{
		Instance: record.Key(), AnyInstance: record.V == 0, At: record.ObservedAt,
		Nonce: o.nonce, AnyNonce: !cmd.Flags().Changed("nonce"),
	}
	if cmd.Flags().Changed("sub") {
		want.Instance, want.AnyInstance = parseInstanceKey(o.subject), false
	}
	if o.at == "" {
		return want, nil
	}
	var err error
	if seconds, notEpoch := strconv.ParseInt(o.at, 10, 64); notEpoch == nil {
		want.At = time.Unix(seconds, 0)
	} else if want.At, err = time.Parse(time.RFC3339, strings.Trim(o.at, `" `)); err != nil {
		err = fmt.Errorf("--at %q is not a time such as 2026-01-01T00:00:00Z, or epoch seconds", o.at)
	}
	return want, err
}

// readReceipt gives standard input, a file's content, or the argument if that is a JWS itself.
func readReceipt(stdin io.Reader, source string) ([]byte, error) {
	from := stdin
	if source != "" && source != "-" {
		file, err := os.Open(source)
		// Every JWS starts with the base64 of `{"`.
		if err != nil && (strings.HasPrefix(source, "eyJ") || strings.HasPrefix(source, "{")) {
			return []byte(source), nil
		}
		if err != nil {
			return nil, usageError(err)
		}
		defer file.Close()
		from = file
	}
	data, err := text.Read(from, "the input", maxVerifyBytes)
	return bytes.TrimSpace(data), err
}

// asRecord reads a record, which may follow a check's directive. A bare receipt gives a record with nothing else.
func asRecord(input []byte) (guard.Record, error) {
	if _, rest, ok := bytes.Cut(input, []byte("\n")); ok && input[0] != '{' && bytes.HasPrefix(rest, []byte("{")) {
		input = rest
	}
	if !bytes.HasPrefix(input, []byte("{")) {
		return guard.Record{Receipt: string(bytes.Trim(input, `"`))}, nil
	}
	record, err := guard.ParseRecord(input)
	switch {
	case err != nil:
		return record, fmt.Errorf("the input is JSON, but not one instance's record: %w", err)
	case record.Receipt == "" && record.Truncated:
		return record, errors.New("the record was cut to fit its registry and has no receipt: take it from `capsync status --json`")
	case record.Receipt == "":
		return record, errors.New("the record has no rate_limit_headroom_receipt")
	}
	return record, nil
}

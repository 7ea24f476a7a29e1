package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/terminal"
	"github.com/capsync/capsync/internal/text"
)

func newRouteCommand() *cobra.Command {
	var (
		remote  clientFlags
		request client.RouteRequest
		needs   []string
		reserve time.Duration
		wait    time.Duration
		release string
		asJSON  bool
	)
	cmd := &cobra.Command{
		Use:   "route SERVICE --need UNIT=AMOUNT",
		Short: "Ask where a whole task fits, before sending any of it",
		Long: `Route asks the running daemon which instances have room for a task, and reserves
that room so that no other caller is promised it. With --wait it answers as soon
as there is room. An instance with no probe takes one unverified grant at a time,
until a report gives its figures.

The exit status is 3 if any of the task could not be placed.`,
		Example: `  capsync route api --need requests=1000 --split
  capsync route llm --need requests=20,tokens=80000 --max-tier standard --json
  capsync route llm --need requests=1,tokens=4000 --wait 20s --priority 90 --caller chat
  capsync route api --need requests=1000 --reserve 0s
  capsync route --release r-7f3a`,
		Args: func(cmd *cobra.Command, args []string) error {
			switch releasing := cmd.Flags().Changed("release"); {
			case releasing && (len(args) > 0 || release == ""):
				return errors.New("--release takes a reservation's id, and no service")
			case !releasing && len(args) != 1:
				return errors.New("name one service")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := remote.client()
			if err != nil {
				return err
			}
			if release != "" {
				if err := c.Release(cmd.Context(), release); err != nil {
					return advise(c, err)
				}
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "Gave back reservation %s.\n", text.Clean(release))
				return err
			}
			request.Service, request.Reserve, request.Wait = args[0], reserve.String(), wait.String()
			if request.Need, err = parseNeed(needs); err != nil {
				return usageError(err)
			}
			return route(cmd.Context(), cmd.OutOrStdout(), c, request, asJSON)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&needs, "need", nil, "what the whole task takes, as `unit=amount`; repeat it for more units")
	flags.StringVar(&request.MaxTier, "max-tier", "", "use no `tier` that costs more than this one")
	flags.BoolVar(&request.Split, "split", false, "let instances share the task, and place a part if not all fits")
	flags.DurationVar(&reserve, "reserve", client.DefaultReserve, "how long to keep the room; 0s only asks")
	flags.DurationVar(&wait, "wait", 0, "how long to wait for room, up to 10m")
	flags.IntVar(&request.Priority, "priority", 0, "from 0 to 100; the higher goes first")
	flags.StringVar(&request.Caller, "caller", "", "the `name` of who asks; callers get equal shares of what is scarce")
	flags.StringVar(&request.Session, "session", "", "the `name` of a conversation, which stays on one instance while that has room")
	flags.StringVar(&release, "release", "", "give back the reservation with this `id`")
	flags.BoolVar(&asJSON, "json", false, "print the API's answer")
	for _, name := range []string{"need", "max-tier", "split", "reserve", "wait", "priority", "caller", "session", "json"} {
		cmd.MarkFlagsMutuallyExclusive("release", name)
	}
	remote.register(cmd)
	return cmd
}

func parseNeed(needs []string) (guard.Amounts, error) {
	if len(needs) == 0 {
		return nil, errors.New("say what the task takes, as in --need requests=1000")
	}
	amounts := guard.Amounts{}
	for _, need := range needs {
		unit, number, _ := strings.Cut(need, "=")
		unit = strings.TrimSpace(unit)
		amount, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		if inRange := amount >= 0 && amount <= guard.MaxNeed; err != nil || unit == "" || !inRange {
			return nil, fmt.Errorf("--need %q is not a unit and a number from 0 to %g, as in requests=1000", need, float64(guard.MaxNeed))
		}
		if _, twice := amounts[unit]; twice {
			return nil, fmt.Errorf("--need names %q twice", unit)
		}
		amounts[unit] = amount
	}
	return amounts, nil
}

func route(ctx context.Context, w io.Writer, c *client.Client, request client.RouteRequest, asJSON bool) error {
	answer, err := c.RouteSession(ctx, request)
	if err != nil {
		return advise(c, err)
	}
	if asJSON {
		err = terminal.PrintJSON(w, answer.Raw, false)
	} else {
		err = terminal.Print(w, terminal.Of(w).Route(answer, time.Now()))
	}
	if err == nil && len(answer.Unplaced) > 0 {
		return exitError{code: exitUnplaced}
	}
	return err
}

package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/daemon"
	"github.com/capsync/capsync/internal/text"
)

func (h *handlers) route(w http.ResponseWriter, r *http.Request) {
	request, err := readRouteRequest(w, r)
	if err != nil {
		fail(w, err)
		return
	}
	wait := request.WaitDuration()
	ctx, cancel := context.WithTimeout(r.Context(), wait+answerTimeout)
	defer cancel()
	if wait > 0 {
		abortOn(http.NewResponseController(w).SetWriteDeadline(time.Now().Add(wait + writeTimeout)))
	}
	var answer client.RouteAnswer
	err = h.conns.park(w, func() (err error) {
		answer, err = h.granter(r).Route(ctx, request)
		return err
	})
	if err != nil {
		fail(w, err)
		return
	}
	if answer.Grants == nil {
		answer.Grants = []guard.Grant{}
	}
	writeJSON(w, http.StatusOK, answer)
}

func (h *handlers) unreserve(w http.ResponseWriter, r *http.Request) {
	if err := h.granter(r).Unreserve(r.Context(), r.PathValue("id")); err != nil {
		fail(w, err)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

func readRouteRequest(w http.ResponseWriter, r *http.Request) (client.RouteRequest, error) {
	body, err := readBody(w, r, maxBodyBytes)
	if err != nil {
		return client.RouteRequest{}, err
	}
	request, err := parseRouteRequest(body)
	if err != nil {
		return client.RouteRequest{}, fmt.Errorf("%w: %w", daemon.ErrBadRequest, err)
	}
	return request, nil
}

func parseRouteRequest(body []byte) (client.RouteRequest, error) {
	var request client.RouteRequest
	decoder := json.NewDecoder(bytes.NewReader(text.Decode(body)))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&request); err != nil {
		return request, explainJSON(err)
	}
	end := decoder.InputOffset()
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return request, fmt.Errorf("the body has trailing data after byte %d: send one JSON object", end)
	}
	if request.Service == "" {
		return request, errors.New("service is missing")
	}
	for name, n := range request.Need {
		// A negative amount must not hide in the sum of two spellings.
		if guard.Unit(name) == "" || n < 0 {
			return request, fmt.Errorf("need %.64q is %v: it must be a unit such as requests or usd, with a number from 0 to %g", name, n, float64(guard.MaxNeed))
		}
	}
	request.Need = request.Need.Spelled()
	return request, nil
}

// explainJSON speaks of the request, where encoding/json speaks of Go types.
func explainJSON(err error) error {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		field := strings.TrimPrefix(wrong.Field, "Task.")
		if field == "" {
			field = "the body"
		}
		return fmt.Errorf("%s has a JSON %.40s where it takes %s", field, wrong.Value, jsonKind(wrong.Type.Kind()))
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("the body is not valid JSON at byte %d: %w", syntax.Offset, err)
	}
	switch {
	case errors.Is(err, io.EOF):
		return errors.New(`the body is empty: send JSON such as {"service": "api", "need": {"requests": 100}}`)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the body is not valid JSON: it ends too soon")
	}
	return fmt.Errorf("%.120s: the fields are service, need, max_tier, split, reserve, wait, priority, caller, session, first_turn and avoid", strings.TrimPrefix(err.Error(), "json: "))
}

func jsonKind(k reflect.Kind) string {
	switch k {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Int:
		return "a whole number from 0 to 100"
	case reflect.Float64:
		return fmt.Sprintf("a number from 0 to %g", float64(guard.MaxNeed))
	default:
		return "an object"
	}
}

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"
)

// The JSON of POST /v1/route, as far as this client needs it.
type (
	task struct {
		Service string  `json:"service"`
		Need    amounts `json:"need"`
		MaxTier string  `json:"max_tier,omitempty"`
		Split   bool    `json:"split"`
	}
	amounts struct {
		Requests float64 `json:"requests"`
	}
	answer struct {
		Reservation string    `json:"reservation"`
		ExpiresAt   time.Time `json:"expires_at"`
		Grants      []grant   `json:"grants"`
		Directive   directive `json:"discovery_capacity_directive"`
	}
	grant struct {
		ResourceID string  `json:"resource_id"`
		Address    string  `json:"address"`
		Amount     amounts `json:"amount"`
	}
	directive struct {
		Action  string    `json:"action"`
		MaxPerS float64   `json:"max_per_s"`
		Until   time.Time `json:"until"`
	}
)

// capsync is a daemon's API.
type capsync struct{ url, token string }

// route asks where a task can go. The grants are reserved until the answer expires.
func (c capsync) route(ctx context.Context, t task) (answer, error) {
	var a answer
	body, err := json.Marshal(t)
	if err != nil {
		return a, err
	}
	if body, err = c.call(ctx, http.MethodPost, "/v1/route", body); err != nil {
		return a, fmt.Errorf("ask capsync: %w", err)
	}
	if err := json.Unmarshal(body, &a); err != nil {
		return a, fmt.Errorf("read capsync's answer: %w", err)
	}
	return a, nil
}

// release gives a reservation back, if there is one and it has not expired.
func (c capsync) release(ctx context.Context, reservation string) error {
	if reservation == "" {
		return nil
	}
	_, err := c.call(ctx, http.MethodDelete, "/v1/reservations/"+url.PathEscape(reservation), nil)
	if refused, ok := errors.AsType[refusal](err); err == nil || ok && refused.status == http.StatusNotFound {
		return nil
	}
	return fmt.Errorf("give the reservation back: %w", err)
}

func (c capsync) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	return do(req)
}

// refusal is an HTTP answer other than success.
type refusal struct {
	status int
	body   []byte
}

func (r refusal) Error() string { return fmt.Sprintf("status %d: %.300q", r.status, r.body) }

// do gives the body of a successful answer.
func do(req *http.Request) ([]byte, error) {
	client := http.Client{Timeout: timeout}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode >= http.StatusMultipleChoices {
		return nil, refusal{status: resp.StatusCode, body: bytes.TrimSpace(body)}
	}
	return body, err
}

package consul

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/internal/text"
)

var (
	errUnreachable = errors.New("is unreachable")
	errNoLeader    = errors.New("has no leader")
	errRateLimited = errors.New("is limiting requests")
	errBadName     = errors.New("it stays unguarded until it has another name")
	errDeposed     = errors.New("the service has a new owner")
)

// permission is one thing that a token must be allowed. Its fields are those of Consul's authorization API.
type permission struct {
	Resource string
	// Segment is the name of the resource, or "" for all of them.
	Segment   string
	Access    string
	Namespace string `json:",omitempty"`
	Partition string `json:",omitempty"`
}

func mayRead(resource, name string) permission {
	return permission{Resource: resource, Segment: name, Access: "read"}
}

func mayWrite(resource, name string) permission {
	return permission{Resource: resource, Segment: name, Access: "write"}
}

// missing names the permission, and the rule that grants it.
func (p permission) missing() error {
	rule, target := p.Resource, fmt.Sprintf("%q", p.Segment)
	if p.Segment == "" {
		target = "every " + p.Resource
	}
	if p.Segment == "" || p.Resource == "key" {
		rule += "_prefix"
	}
	return fmt.Errorf("permission denied: the token needs %s:%s on %s: add the rule %s %q { policy = %q }",
		p.Resource, p.Access, target, rule, p.Segment, p.Access)
}

// explain says what failed and what to do about it. A fault of the whole
// connection reads the same whatever the action, so that it is shown once.
func (c *client) explain(action string, needs permission, err error) error {
	if err == nil {
		return nil
	}
	var unanswered *url.Error
	var refusal api.StatusError
	switch message := err.Error(); {
	case errors.As(err, &unanswered):
		return fmt.Errorf("the Consul agent at %s %w: %w", c.endpoint, errUnreachable, unanswered.Err)
	case strings.Contains(message, "ACL not found"):
		return errors.New("the Consul token is unknown or has been revoked (ACL not found): give a valid one in token or token_file")
	case isDenial(message):
		return fmt.Errorf("%s: %w", action, needs.missing())
	case strings.Contains(message, "No cluster leader"), strings.Contains(message, "No known Consul servers"):
		return fmt.Errorf("the Consul cluster behind %s %w", c.endpoint, errNoLeader)
	case errors.As(err, &refusal) && (refusal.Code == http.StatusTooManyRequests || strings.Contains(message, "rate limit exceeded")):
		// A leader that is over its limit answers 503.
		return fmt.Errorf("the Consul cluster behind %s %w (%d): raise request_limits, rpc_rate or http_max_conns_per_client in its limits",
			c.endpoint, errRateLimited, refusal.Code)
	default:
		// What answered may not be Consul, so its words can be long, or anything.
		return fmt.Errorf("%s at %s: %s", action, c.endpoint, text.Clean(clip(message, 300)))
	}
}

// isOutage is true for a fault that the next request would meet as well, whatever it asks.
func isOutage(err error) bool {
	return errors.Is(err, errUnreachable) || errors.Is(err, errRateLimited)
}

func isDenial(message string) bool { return strings.Contains(message, "Permission denied") }

package report

import (
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
)

// maxAttempts bounds the reports that one line can make.
const maxAttempts = 64

// appendAttempts adds a report for each instance that answered. After a retry,
// nginx lists the addresses and statuses of all attempts, with the last answer's headers.
func (l *line) appendAttempts(reports []Report) ([]Report, *fault) {
	addresses, statuses := splitList(l.Address), splitList(l.status)
	switch {
	case !l.namesInstance() && !l.proxied:
		return nil, malformed("the report names no instance: give address, or service and resource_id, or reservation")
	case l.status == "" && !l.proxied:
		return nil, malformed("status is missing")
	case len(addresses) > maxAttempts:
		return nil, malformed("address lists more than the limit of %d attempts", maxAttempts)
	case len(addresses) != len(statuses):
		return nil, malformed("address lists %d attempts, but status lists %d", len(addresses), len(statuses))
	}
	for i := range addresses {
		status, ok := parseStatus(statuses[i])
		if !ok {
			return nil, malformed("status must be a number from 100 to 599")
		}
		attempt := line{Report: l.Report}
		attempt.Address, attempt.Status = normalAddress(addresses[i]), status
		if !attempt.namesInstance() || attempt.isProxysOwn() {
			continue
		}
		if n := len(reports); n > 0 {
			// An attempt that was retried has only its status, and ends no reservation.
			retried := reports[n-1]
			reports[n-1] = Report{Address: retried.Address, Service: retried.Service, Key: retried.Key, Status: retried.Status, SentAt: retried.SentAt}
		}
		reports = append(reports, attempt.Report)
	}
	if len(reports) == 0 {
		return nil, &fault{NoUpstream, NoUpstream.Text()}
	}
	return reports, nil
}

// isProxysOwn reports whether no instance gave the status. With no instance
// left to try, nginx writes the upstream's name and a 502.
func (l *line) isProxysOwn() bool {
	return l.Reservation == "" && (l.Status == 0 || l.Status == http.StatusBadGateway && l.Address != "" && !strings.Contains(l.Address, ":"))
}

// splitList splits nginx's list, which has a colon where an internal redirect came between.
func splitList(list string) []string {
	return strings.Split(strings.ReplaceAll(list, " : ", ","), ",")
}

// parseStatus gives 0 for no answer, which nginx writes as "-" and HAProxy as -1.
func parseStatus(text string) (int, bool) {
	if text = strings.TrimSpace(text); text == "" || text == "-" || text == "-1" {
		return 0, true
	}
	status, err := strconv.Atoi(text)
	return status, err == nil && (status == 0 || status >= 100 && status <= 599)
}

// normalAddress adds the brackets that HAProxy leaves off an IPv6 host, and is empty for its "-:-".
func normalAddress(address string) string {
	address = strings.TrimSpace(address)
	colon := strings.LastIndexByte(address, ':')
	switch {
	case address == "-:-":
		return ""
	case colon == strings.IndexByte(address, ':'):
		return address
	}
	if ip, err := netip.ParseAddr(strings.Trim(address[:colon], "[]")); err == nil {
		return net.JoinHostPort(ip.Unmap().String(), address[colon+1:])
	}
	return address
}

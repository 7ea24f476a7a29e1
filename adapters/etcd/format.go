package etcd

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/capsync/capsync/internal/setting"
)

const metaPrefix = "capsync-"

// registration is what a source value says. One with no host, such as a DNS
// text record or a Unix socket, is mirrored but is no instance.
type registration struct {
	host string
	port int
	tls  bool
	tags []string
	meta map[string]string
	// weight is nil if it gives none.
	weight *uint32
}

// weightOrDefault is 100 for a registration that gives no weight, as CoreDNS and Kratos have it.
func (r registration) weightOrDefault() float64 {
	if r.weight == nil {
		return 100
	}
	return float64(*r.weight)
}

// decoder is nil for an unknown format. Its error means a broken value.
func (f Format) decoder() func([]byte) (registration, error) {
	switch f {
	case GRPC:
		return decodeGRPC
	case SkyDNS:
		return decodeSkyDNS
	case Plain:
		return func(value []byte) (registration, error) { return decodeAddress(string(value)) }
	case Kratos:
		return decodeKratos
	}
	return nil
}

func decodeAddress(address string) (registration, error) {
	if strings.HasPrefix(address, "unix:/") {
		return registration{}, nil
	}
	u, port, err := setting.ParseAddress(address)
	if err != nil {
		return registration{}, fmt.Errorf("the address %w", err)
	}
	// Kratos writes https:// and grpcs://. Its early releases added ?isSecure=true instead.
	tls := slices.Contains([]string{"https", "grpcs", "wss", "tls"}, u.Scheme) || isTrue(u.Query().Get("isSecure"))
	switch {
	case port != 0:
	case tls && u.Scheme != "":
		port = 443
	case u.Scheme == "http":
		port = 80
	case u.Scheme == "":
		return registration{}, errors.New("the address has no port")
	}
	return registration{host: u.Hostname(), port: port, tls: tls}, nil
}

func isTrue(word string) bool {
	yes, _ := strconv.ParseBool(word) // any other word is false
	return yes
}

func decodeGRPC(value []byte) (registration, error) {
	var v struct {
		Op       uint8
		Addr     string
		Metadata json.RawMessage
	}
	if err := json.Unmarshal(value, &v); err != nil {
		return registration{}, err
	}
	return decodeWithMetadata(v.Addr, v.Metadata)
}

// skyDNSValue has every field that CoreDNS reads, since one of the wrong type
// makes it fail the whole name.
type skyDNSValue struct {
	Host, Text, Group                   string
	Port, Priority, Weight, TargetStrip int
	Mail                                bool
	TTL                                 uint32
}

func decodeSkyDNS(value []byte) (registration, error) {
	var v skyDNSValue
	if err := json.Unmarshal(value, &v); err != nil {
		return registration{}, err
	}
	switch {
	case v.Host == "" && v.Text == "":
		return registration{}, errors.New("it has neither host nor text")
	case v.Port < 0 || v.Port > math.MaxUint16:
		return registration{}, fmt.Errorf("port %d is not from 0 to 65535", v.Port)
	case v.Mail:
		return registration{}, nil
	}
	r := registration{host: strings.TrimSuffix(v.Host, "."), port: v.Port}
	if v.Weight > 0 { // CoreDNS takes 0 for none
		r.weight = new(uint32(min(v.Weight, math.MaxInt32)))
	}
	return r, nil
}

// capDNSTTL gives a valid skydns value a ttl of at most limit, and keeps its other fields.
func capDNSTTL(value []byte, limit uint32) []byte {
	var v skyDNSValue
	var fields map[string]json.RawMessage
	if json.Unmarshal(value, &v) != nil || v.TTL != 0 && v.TTL <= limit || json.Unmarshal(value, &fields) != nil {
		return value
	}
	for name := range fields {
		if strings.EqualFold(name, "ttl") {
			delete(fields, name)
		}
	}
	fields["ttl"] = strconv.AppendUint(nil, uint64(limit), 10)
	capped, _ := json.Marshal(fields) // every field was just read as JSON
	return capped
}

func decodeKratos(value []byte) (registration, error) {
	var v struct {
		Metadata  json.RawMessage
		Endpoints []string
	}
	if err := json.Unmarshal(value, &v); err != nil {
		return registration{}, err
	}
	if len(v.Endpoints) == 0 {
		return registration{}, errors.New("it has no endpoints")
	}
	// Probes speak HTTP, so that endpoint is the instance's address if there is one.
	web := slices.IndexFunc(v.Endpoints, func(e string) bool { return strings.HasPrefix(e, "http") })
	return decodeWithMetadata(v.Endpoints[max(web, 0)], v.Metadata)
}

// decodeWithMetadata adds what concerns capsync from an object. Owners may put
// anything there, so any other shape is no metadata rather than a fault.
func decodeWithMetadata(address string, metadata json.RawMessage) (registration, error) {
	r, err := decodeAddress(address)
	var fields map[string]json.RawMessage
	if err != nil || !bytes.HasPrefix(metadata, []byte("{")) || json.Unmarshal(metadata, &fields) != nil {
		return r, err
	}
	for name, value := range fields {
		if strings.HasPrefix(name, metaPrefix) {
			if r.meta == nil {
				r.meta = map[string]string{}
			}
			r.meta[name] = asText(value)
		}
	}
	if weight, err := strconv.ParseUint(asText(fields["weight"]), 10, 32); err == nil {
		r.weight = new(uint32(weight))
	}
	if list, ok := fields["tags"]; ok && json.Unmarshal(list, &r.tags) != nil {
		r.tags = strings.FieldsFunc(asText(list), func(r rune) bool { return r == ',' || r == ' ' })
	}
	// Metadata speaks for the whole instance, which may have a plain endpoint beside a secure one.
	if !strings.HasPrefix(address, "http://") {
		r.tls = r.tls || isTrue(asText(fields["secure"])) || strings.EqualFold(asText(fields["scheme"]), "https") || slices.Contains(r.tags, "secure=true")
	}
	return r, nil
}

// asText is a JSON string's content, or any other value as it is written.
func asText(value json.RawMessage) string {
	var s string
	if json.Unmarshal(value, &s) != nil {
		return string(value)
	}
	return s
}

// split gives the service and id of a key below a catalog's prefix. A key that
// names no instance goes whole into the service "", which is only mirrored.
func (f Format) split(path string) (service, id string) {
	dir, id := cutLast(path)
	service = dir
	if f == SkyDNS {
		service = reverse(dir, "/", ".")
	}
	if dir == "" || id == "" || f.dir(service) != dir+"/" {
		return "", path
	}
	return service, id
}

// dir is the path below a catalog's prefix that holds a service's keys.
func (f Format) dir(service string) string {
	switch {
	case service == "":
		return ""
	case f == SkyDNS:
		return reverse(service, ".", "/") + "/"
	}
	return service + "/"
}

func cutLast(path string) (dir, last string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 0)], path[i+1:]
}

func reverse(name, from, to string) string {
	labels := strings.Split(name, from)
	slices.Reverse(labels)
	return strings.Join(labels, to)
}

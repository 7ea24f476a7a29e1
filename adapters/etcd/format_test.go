package etcd

import (
	"reflect"
	"testing"
)

func TestValuesAreRead(t *testing.T) {
	at := func(host string, port int) *registration { return &registration{host: host, port: port} }
	secure := func(host string, port int) *registration { return &registration{host: host, port: port, tls: true} }
	var broken *registration
	for _, c := range []struct {
		format Format
		value  string
		want   *registration
	}{
		{GRPC, `{"Op":0,"Addr":"10.0.0.5:80","Metadata":null}`, at("10.0.0.5", 80)},
		{GRPC, `{"Addr":"[::1]:80","Metadata":"free text"}`, at("::1", 80)},
		{GRPC, `{"Addr":"a:1","Metadata":{"tags":["x","y z"],"capsync-priority":90,"zone":1}}`,
			&registration{"a", 1, false, []string{"x", "y z"}, map[string]string{"capsync-priority": "90"}, nil}},
		{GRPC, `{"Addr":"unix:///run/a.sock"}`, at("", 0)},
		{GRPC, `{"Addr":"a:99999"}`, broken},
		{GRPC, `{"Op":"add","Addr":"a:1"}`, broken},
		{GRPC, `null`, broken},
		{GRPC, `10.0.0.5:80`, broken},
		{SkyDNS, `{"host":"10.0.0.5","port":80,"ttl":2}`, at("10.0.0.5", 80)},
		{SkyDNS, `{"host":"api.example.com."}`, at("api.example.com", 0)},
		{SkyDNS, `{"text":"heritage=external-dns"}`, at("", 0)},
		{SkyDNS, `{"host":"mx.example.com","mail":true}`, at("", 0)},
		{SkyDNS, `{"host":"a","port":"80"}`, broken},
		{SkyDNS, `{"host":"a","port":-1}`, broken},
		{SkyDNS, `{"host":"a","ttl":-1}`, broken},
		{SkyDNS, `{}`, broken},
		{Plain, "10.0.0.5:80\r\n", at("10.0.0.5", 80)},
		{Plain, "https://api.example.com/v1", secure("api.example.com", 443)},
		{Plain, "http://[fe80::1]", at("fe80::1", 80)},
		{Plain, "grpc://a:9000", at("a", 9000)},
		{Plain, "garbage", broken},
		{Plain, `{"Addr":"a:1"}`, broken},
		{Plain, "", broken},
		{Kratos, `{"id":"a","name":"api","metadata":{},"endpoints":["grpc://10.0.0.5:80"]}`, at("10.0.0.5", 80)},
		{Kratos, `{"metadata":{"tags":"x, y","capsync-path":"/q"},"endpoints":["grpc://a:1","http://a:2?isSecure=false"]}`,
			&registration{"a", 2, false, []string{"x", "y"}, map[string]string{"capsync-path": "/q"}, nil}},
		{Kratos, `{"endpoints":[]}`, broken},

		{SkyDNS, `{"host":"a","weight":5}`, &registration{host: "a", weight: new(uint32(5))}},
		{SkyDNS, `{"host":"a","weight":0}`, at("a", 0)},
		{Kratos, `{"endpoints":["grpc://a:1"],"metadata":{"weight":"0"}}`, &registration{host: "a", port: 1, weight: new(uint32(0))}},
		{GRPC, `{"Addr":"a:1","Metadata":{"weight":7}}`, &registration{host: "a", port: 1, weight: new(uint32(7))}},
		{GRPC, `{"Addr":"a:1","Metadata":{"weight":-7}}`, at("a", 1)},

		{Plain, "HTTPS://a:8443", secure("a", 8443)},
		{Plain, "grpcs://a", secure("a", 443)},
		{GRPC, `{"Addr":"a:1","Metadata":{"secure":true}}`, secure("a", 1)},
		{GRPC, `{"Addr":"a:1","Metadata":{"secure":"true"}}`, secure("a", 1)},
		{GRPC, `{"Addr":"a:1","Metadata":{"secure":"false"}}`, at("a", 1)},
		{GRPC, `{"Addr":"a:1","Metadata":{"scheme":"https"}}`, secure("a", 1)},
		{GRPC, `{"Addr":"a:1","Metadata":{"tags":"secure=true"}}`, &registration{"a", 1, true, []string{"secure=true"}, nil, nil}},
		{Kratos, `{"endpoints":["grpc://a:1","https://a:2"]}`, secure("a", 2)},
		{Kratos, `{"endpoints":["grpcs://a:1"]}`, secure("a", 1)},
		{Kratos, `{"endpoints":["http://a:2?isSecure=true"]}`, secure("a", 2)},
		{Kratos, `{"endpoints":["grpc://a:1?isSecure=1"]}`, secure("a", 1)},
		{Kratos, `{"endpoints":["grpcs://a:1","http://a:2"],"metadata":{"secure":"true"}}`, at("a", 2)},
	} {
		got, err := c.format.decoder()([]byte(c.value))
		if (err != nil) != (c.want == nil) || err == nil && !reflect.DeepEqual(got, *c.want) {
			t.Errorf("%s value %s gave %+v, %v; want %+v", c.format, c.value, got, err, c.want)
		}
	}
}

func TestKeysNameTheirService(t *testing.T) {
	for _, c := range []struct {
		format            Format
		path, service, id string
	}{
		{GRPC, "api/a", "api", "a"},
		{GRPC, "prod/api/10.0.0.5:80", "prod/api", "10.0.0.5:80"},
		{GRPC, "api", "", "api"},
		{Plain, "api/", "", "api/"},
		{SkyDNS, "local/example/api/x1", "api.example.local", "x1"},
		{SkyDNS, "local/a.b/x1", "", "local/a.b/x1"},
	} {
		if service, id := c.format.split(c.path); service != c.service || id != c.id {
			t.Errorf("%s key %s is instance %q of %q, want %q of %q", c.format, c.path, id, service, c.id, c.service)
		}
	}
}

func TestEveryKeyIsMirroredUnderItsOwnPath(t *testing.T) {
	for paths := []string{""}; len(paths[0]) <= 7; paths = paths[1:] {
		path := paths[0]
		paths = append(paths, path+"a", path+"b", path+".", path+"/")
		for _, format := range []Format{GRPC, SkyDNS} {
			if service, id := format.split(path); format.dir(service)+id != path {
				t.Fatalf("%s key %q became instance %q of %q", format, path, id, service)
			}
		}
	}
}

func TestDNSTTLIsCapped(t *testing.T) {
	for value, want := range map[string]string{
		`{"host":"a", "x":[1]}`:  `{"host":"a","ttl":2,"x":[1]}`,
		`{"host":"a","TTL":300}`: `{"host":"a","ttl":2}`,
		`{"ttl":1, "host":"a"}`:  `{"ttl":1, "host":"a"}`,
	} {
		if got := capDNSTTL([]byte(value), 2); string(got) != want {
			t.Errorf("%s became %s, want %s", value, got, want)
		}
	}
}

// Daemons of different releases find each other, and their mirror, by these keys.
func TestStoredKeysKeepTheirNames(t *testing.T) {
	l := newLayout(Catalog{Source: "/services", Advertise: "/available/"})
	got := []string{l.roster, l.locks, l.marks, l.recordsDir("api", placeShared), l.recordsDir("api", placeAside), overrideKey("a/b", "n/c d")}
	const own = "/capsync/catalogs/202f2169bd3a/"
	want := []string{own + "members/", own + "locks/", own + "marks/", "/capsync/verdicts/api/", own + "verdicts/api/", "/capsync/overrides/a%2Fb/n%2Fc%20d"}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the keys are %q, want %q", got, want)
	}
}

package config

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/capsync/capsync/internal/setting"
)

// This file has what the daemon takes up on its own machine: a folder, and the socket for reports.

const (
	packagedConfigDir, packagedDataDir = "/etc/capsync", "/var/lib/capsync"
	defaultSyslog                      = "127.0.0.1:9586"
	// maxSocketPath is what a socket address holds on macOS. Linux has four bytes more.
	maxSocketPath = 103
)

// defaultDataDir is empty for a user with no home. packaged is where the package's daemon keeps its state.
func defaultDataDir(configDir, packaged string) string {
	if dirs := filepath.SplitList(os.Getenv("STATE_DIRECTORY")); len(dirs) > 0 {
		return dirs[0]
	}
	// A command in a shell lacks the unit's variable, and must find the daemon's folder all the same.
	if configDir == packagedConfigDir || filepath.Dir(configDir) == packagedConfigDir {
		if _, err := os.Stat(packaged); err == nil {
			return packaged
		}
	}
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "capsync")
	}
	if home, err := os.UserHomeDir(); err == nil {
		return filepath.Join(home, ".local", "state", "capsync")
	}
	return ""
}

func (d *decoder) dataDir(path string) (string, error) {
	if strings.TrimSpace(path) == "" {
		// An unset variable must not turn into a fresh budget somewhere else.
		return "", errors.New("is empty: name a folder, or leave it out for the default")
	}
	path = filepath.Clean(d.resolve(path))
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		return "", fmt.Errorf("%s is a file, not a folder", path)
	}
	return path, nil
}

func (d *decoder) syslog(block *hcl.Block) string {
	listen := defaultSyslog
	d.body(block.Body, keys{"listen": into(&listen, parsed(d.syslogAddress))}, nil)
	return listen
}

func (d *decoder) syslogAddress(address string) (string, error) {
	bare := strings.TrimSpace(address)
	switch scheme, rest, _ := strings.Cut(bare, "://"); {
	case strings.EqualFold(scheme, "unix") && rest != "":
		if rest = d.resolve(rest); len(rest) > maxSocketPath {
			return "", fmt.Errorf("%s is longer than the %d bytes that a socket's path may have", rest, maxSocketPath)
		}
		return "unix://" + rest, nil
	case strings.EqualFold(scheme, "udp"):
		bare = rest
	}
	switch host, ok := hostOf(bare); {
	case !ok:
		return "", fmt.Errorf(`%q is not a host and a UDP port, such as %q, or "unix:///path"`, address, defaultSyslog)
	case !setting.IsLoopback(host):
		return "", fmt.Errorf("%q is not loopback, and syslog has no token: listen on 127.0.0.1 or a Unix socket, or send reports to the API", address)
	}
	return bare, nil
}

// hostOf gives the host of a host and a port.
func hostOf(address string) (host string, ok bool) {
	host, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	return host, err == nil
}

func isHost(host string) bool {
	_, ok := setting.CleanHost(host)
	return ok
}

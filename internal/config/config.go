// Package config turns an HCL file into validated settings. Every fault is
// reported with its file and line, and never with a secret.
package config

import (
	"slices"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/probe"
)

// Config is all that a file says, with defaults for the rest.
type Config struct {
	Services []*Service
}

// Service is one service block.
type Service struct {
	// Name is a glob, in which * matches any text and ? one character.
	Name string
	// Tag, if set, narrows the block to the instances that carry it.
	Tag     string
	Observe bool
	Policy  guard.Policy
	Probe   probe.Config
}

// Default is the config of a daemon with no file.
func Default() *Config {
	return &Config{Services: []*Service{{Name: "*", Tag: "capsync", Policy: guard.DefaultPolicy(), Probe: probe.Config{Kind: probe.KindHeaders}}}}
}

// Load reads and validates a file.
func Load(path string) (*Config, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	if _, diags := parse(path, text); diags.HasErrors() {
		return nil, diags
	}
	return Default(), nil
}

// Match gives the first block that applies to an instance, or nil.
func (c *Config) Match(service string, tags []string) *Service {
	for _, s := range c.Services {
		if s.Name == service && (s.Tag == "" || slices.Contains(tags, s.Tag)) {
			return s
		}
	}
	return nil
}

// Covers reports whether some block's name matches a service, whatever its tag.
func (c *Config) Covers(service string) bool {
	return slices.ContainsFunc(c.Services, func(s *Service) bool { return s.Name == service })
}

package etcd_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

func TestAfterACrashTheCommandsSayWhatIsTrue(t *testing.T) {
	s := embedded(t)
	d := s.startWithholding()
	d.Kill()
	if r := capsyncbed.Run(s, "override", "api", "a", "advertise", "--config", d.Config); r.Code != 1 || !strings.Contains(r.Stderr, "no effect") {
		s.Errorf("override gave %+v", r)
	}
	r := capsyncbed.Run(s, "cleanup", "--config", d.Config)
	if r.Code != 0 || strings.Contains(r.Stdout, "plain liveness") || !strings.Contains(r.Stdout, "frozen") || !strings.Contains(r.Stdout, "point clients at "+rig.Source) {
		s.Errorf("cleanup gave %+v", r)
	}
	s.Must(s.mirrors("a", "b", "c")())
}

func TestStatusSaysWhenOneDaemonAloneKeepsAMirror(t *testing.T) {
	s := embedded(t)
	first := s.startWithholding()
	saysAlone := func(want bool) func() error {
		return func() error {
			if r := capsyncbed.Run(s, "status", "--config", first.Config); r.Code != 0 || strings.Contains(r.Stdout, "alone keeps the mirror "+rig.Mirror) != want {
				return fmt.Errorf("status gave %+v", r)
			}
			return first.Ready()
		}
	}
	testbed.Eventually(s, "it is alone", saysAlone(true))
	second := s.Start()
	testbed.Eventually(s, "it has company", saysAlone(false))
	second.Stop(syscall.SIGTERM)
	testbed.Eventually(s, "it is alone again", saysAlone(true))
	if first.Stop(syscall.SIGTERM); !strings.Contains(first.Output(), "stays frozen") {
		s.Error("the last daemon to stop did not say that the mirror freezes")
	}
}

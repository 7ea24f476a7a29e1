package testbed

import (
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// Ports come from below the kernel's ephemeral range, so that no outgoing
// connection takes one before its server starts, or while it restarts.
const firstPort, portCount = 12000, 10000

// claims keeps each port that was given out from being picked again, here or
// by another test process: its twin, portCount higher, stays bound until exit.
var claims struct {
	sync.Mutex
	twins []io.Closer
}

// FreePorts picks n distinct loopback ports that are free for both TCP and UDP.
func FreePorts(n int) ([]int, error) {
	claims.Lock()
	defer claims.Unlock()
	defer holdForks()()
	var ports []int
	for range 100 * n {
		port := firstPort + rand.IntN(portCount)
		twin, err := net.ListenPacket("udp", Addr(port+portCount))
		if err != nil {
			continue
		}
		if claims.twins = append(claims.twins, twin); !isFree(port) {
			continue
		}
		if ports = append(ports, port); len(ports) == n {
			return ports, nil
		}
	}
	return nil, errors.New("found too few free loopback ports")
}

func isFree(port int) bool {
	tcp, err := net.Listen("tcp", Addr(port))
	if err != nil {
		return false
	}
	defer tcp.Close()
	udp, err := net.ListenPacket("udp", Addr(port))
	return err == nil && udp.Close() == nil
}

// Addr is the loopback address of a port.
func Addr(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// FreeAddr is a loopback address on which nothing listens, for TCP or UDP.
func FreeAddr() string { return Addr(Must(FreePorts(1))[0]) }

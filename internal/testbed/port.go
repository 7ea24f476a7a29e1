package testbed

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
)

// Ports come from below the kernel's ephemeral range, so that no outgoing
// connection takes one before its server starts, or while it restarts.
const firstPort, portCount = 12000, 20000

// FreePorts picks n distinct loopback ports that are free for both TCP and UDP.
func FreePorts(n int) ([]int, error) {
	var ports []int
	for range 100 * n {
		port := firstPort + rand.IntN(portCount)
		tcp, err := net.Listen("tcp", Addr(port))
		if err != nil {
			continue
		}
		defer tcp.Close()
		udp, err := net.ListenPacket("udp", Addr(port))
		if err != nil {
			continue
		}
		defer udp.Close()
		if ports = append(ports, port); len(ports) == n {
			return ports, nil
		}
	}
	return nil, errors.New("found too few free loopback ports")
}

// Addr is the loopback address of a port.
func Addr(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

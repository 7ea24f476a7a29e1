package consul

import (
	"errors"
	"net"
	"syscall"
)

// tryLock binds an abstract socket. Unlike a file, that is the same for every
// user and in a unit's private /tmp, and needs no place to write.
func tryLock(name string) (unlock func(), err error) {
	socket, err := net.ListenPacket("unixgram", "@"+name)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, errHeld
	}
	return func() { _ = socket.Close() }, err
}

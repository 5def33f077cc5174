package wire

import (
	"encoding/binary"
	"io"
	"math"
	"net/netip"
)

// The numbers of the guest's streams that belong to no listener.
const (
	// Lookups carries name lookups, as DNS does over TCP.
	Lookups = math.MaxUint16 - iota
	// Connections starts with a destination. The launcher sends an Answer once its policy has judged that,
	// and another once it has connected.
	Connections
)

// Fence is what keeps the sandbox off the host's network.
type Fence string

// The fences.
const (
	NoFence        Fence = ""
	NamespaceFence Fence = "namespace"
	FilterFence    Fence = "filter"
)

// Answer is how a step towards a destination went. It is no errno, since macOS numbers those differently.
type Answer byte

// The answers.
const (
	Proceed Answer = iota
	Blocked
	Refused
	TimedOut
	Unreachable
)

// ReadAnswer takes the end of the stream for Unreachable.
func ReadAnswer(from io.Reader) Answer {
	var answer [1]byte
	if _, err := io.ReadFull(from, answer[:]); err != nil {
		return Unreachable
	}
	return Answer(answer[0])
}

// WriteDestination is for ReadDestination.
func WriteDestination(to io.Writer, destination netip.AddrPort) error {
	encoded, _ := destination.MarshalBinary()
	return WriteMessage(to, encoded)
}

// ReadDestination reads the start of a Connections stream.
func ReadDestination(from io.Reader) (destination netip.AddrPort, err error) {
	encoded, err := ReadMessage(from)
	if err == nil {
		err = destination.UnmarshalBinary(encoded)
	}
	return destination, err
}

// WriteMessage sends up to 64 KiB, after its length.
func WriteMessage(to io.Writer, message []byte) error {
	_, err := to.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...))
	return err
}

// ReadMessage reads what WriteMessage sent.
func ReadMessage(from io.Reader) ([]byte, error) {
	var size uint16
	if err := binary.Read(from, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	message := make([]byte, size)
	_, err := io.ReadFull(from, message)
	return message, err
}

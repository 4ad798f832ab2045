package sandbox

import (
	"net"
	"testing"
)

// Tests run side by side, and a child takes seconds to listen on the address that it was given.
func TestAFreeAddressIsGivenOutOnce(t *testing.T) {
	given := map[string]bool{}
	for range 500 {
		address, err := FreeAddress()
		if err != nil {
			t.Fatal(err)
		}
		if given[address] {
			t.Fatalf("%s was given out twice", address)
		}
		given[address] = true
	}
	for address := range given {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		_ = listener.Close()
	}
}

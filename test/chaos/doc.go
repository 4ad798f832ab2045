// Package chaos holds the fault tests that take minutes. Run them with
//
//	go test -tags chaos -timeout 30m ./test/chaos
package chaos

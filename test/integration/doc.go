// Package integration tests the scheduler binary against a real API server, with stand-in nodes, kubelets and drivers.
//
// A test either has a cluster to itself, or tells several stories on one. Each story has its own namespace, nodes and
// subtree of queues, so they run side by side. Run one with: go test ./test/integration -run 'TestReclaimRefusals/fence'
package integration

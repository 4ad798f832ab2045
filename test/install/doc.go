// Package install tests what manifests/ puts on a cluster: the permissions, the admission policies and the examples.
package install

//go:build !linux

package sandbox

import "syscall"

// childAttributes leaves a child in its parent's process group: with no parent-death signal, Ctrl-C has to reach it.
func childAttributes() *syscall.SysProcAttr { return nil }

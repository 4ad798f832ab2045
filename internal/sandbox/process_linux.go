package sandbox

import "syscall"

// childAttributes gives a child its own process group, so that Ctrl-C reaches only the parent, which stops things in order.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}

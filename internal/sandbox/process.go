package sandbox

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/prometheus/procfs"
)

// Process is a child whose output goes to a file. On Linux it dies with its parent.
type Process struct {
	// LogFile holds the child's standard output and error.
	LogFile string

	cmd       *exec.Cmd
	done      chan struct{}
	signalled atomic.Bool
}

// Spawn starts argv with env added to this process's environment, appending its output to logFile.
func Spawn(logFile string, env []string, argv ...string) (*Process, error) {
	log, err := os.OpenFile(logFile, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.Env, cmd.SysProcAttr = log, log, append(os.Environ(), env...), childAttributes()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{LogFile: logFile, cmd: cmd, done: make(chan struct{})}
	go func() {
		_ = cmd.Wait()                                      // ExitCode reports the outcome
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // what it started in its own process group, such as Spark's Python
		close(p.done)
	}()
	return p, nil
}

// Signal sends a signal and does not wait.
func (p *Process) Signal(signal syscall.Signal) {
	if !p.Exited() {
		p.signalled.Store(true)
	}
	_ = p.cmd.Process.Signal(signal) // fails only once the process has ended
}

// Kill sends SIGKILL and waits for the end. It does nothing on a nil Process.
func (p *Process) Kill() {
	if p != nil {
		p.Signal(syscall.SIGKILL)
		<-p.done
	}
}

// Terminate sends SIGTERM, waits for the end and returns the exit code.
func (p *Process) Terminate() int {
	p.Signal(syscall.SIGTERM)
	return p.ExitCode()
}

// Done is closed once the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Crashed reports whether the process has ended without having been sent a signal.
func (p *Process) Crashed() bool { return p.Exited() && !p.signalled.Load() }

// ExitCode waits for the end. As in a shell, a signal gives 128 plus its number.
func (p *Process) ExitCode() int {
	<-p.done
	if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return p.cmd.ProcessState.ExitCode()
}

// Log is everything that the process has written so far.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.LogFile)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// LogTail is the last lines of Log.
func (p *Process) LogTail(lines int) string {
	all := strings.Split(strings.TrimSpace(p.Log()), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}

// ExitError describes an end that nobody asked for.
func (p *Process) ExitError() error {
	name := strings.TrimSuffix(filepath.Base(p.LogFile), ".log")
	return fmt.Errorf("%s exited with code %d; its log ends:\n%s", name, p.ExitCode(), p.LogTail(20))
}

// Usage is what a process has consumed since it started.
type Usage struct {
	CPUSeconds, PeakMiB float64
}

// Usage needs Linux's /proc and a process that still runs.
func (p *Process) Usage() (Usage, error) {
	proc, err := procfs.NewProc(p.cmd.Process.Pid)
	if err != nil {
		return Usage{}, err
	}
	stat, err := proc.Stat()
	if err != nil {
		return Usage{}, err
	}
	status, err := proc.NewStatus()
	return Usage{CPUSeconds: stat.CPUTime(), PeakMiB: float64(status.VmHWM) / (1 << 20)}, err
}

// FreeAddress returns a loopback host:port on which nothing listens. It leaves a closed connection there, whose
// TIME_WAIT keeps the kernel from giving the port to anybody else for a minute, while a server that names it still gets it.
func FreeAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer func() { _ = listener.Close() }()
	client, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return "", err
	}
	defer func() { _ = client.Close() }()
	server, err := listener.Accept()
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), server.Close() // the side that closes first is the one that waits
}

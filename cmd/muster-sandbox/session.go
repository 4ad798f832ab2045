package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"muster.dev/muster/internal/sandbox"
	"muster.dev/muster/internal/sandbox/world"
)

// beside returns the path of a program in this one's folder.
func beside(name string) string {
	return filepath.Join(filepath.Dir(self()), name)
}

func self() string {
	path, err := os.Executable()
	if err != nil {
		return os.Args[0]
	}
	return path
}

func requireProgram(path, remedy string) error {
	if _, err := os.Stat(path); err != nil {
		return fmt.Errorf("%w: %s", err, remedy)
	}
	return nil
}

// session is a control plane with the real scheduler, and a narrator who tells what becomes of each application.
type session struct {
	*world.World
	t         world.T
	cp        *sandbox.ControlPlane
	scheduler *sandbox.Scheduler
	out       io.Writer
	began     time.Time
	told      map[int]string
}

// runSession starts everything, plays a story and stops everything.
func runSession(ctx context.Context, out io.Writer, scheduler string, laws func(*sandbox.ControlPlane) (world.Options, error), story func(*session)) error {
	if err := requireProgram(scheduler, "run `make build`, or name muster-scheduler with --scheduler"); err != nil {
		return err
	}
	s := &session{out: out, told: map[int]string{}}
	s.say("Starting etcd, kube-apiserver and muster-scheduler on loopback...")
	cp, err := sandbox.Start(ctx, sandbox.Options{Program: self(), RequireServiceAccounts: true})
	if err != nil {
		return err
	}
	defer cp.Stop()
	options, err := laws(cp)
	if err != nil {
		return err
	}
	return world.Try(func(t world.T) {
		s.t, s.cp, s.World = t, cp, world.New(ctx, t, cp, options)
		defer s.Close()
		s.scheduler, err = cp.StartScheduler(scheduler)
		s.must(err)
		s.Supervise(s.scheduler.Process)
		s.Eventually("the scheduler's status API", func() bool { return answers(ctx, s.scheduler.URL+"/api/v1/queues") })
		s.began = time.Now()
		story(s)
	})
}

func answers(ctx context.Context, url string) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return false
	}
	response, err := http.DefaultClient.Do(request)
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}

func (s *session) must(err error) {
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *session) say(format string, args ...any) {
	_, _ = fmt.Fprintf(s.out, format+"\n", args...) // a closed terminal is no reason to stop
}

// narrate prints a line for each application that has moved on. It has the type of a condition that is always met,
// so that it can run while the story waits.
func (s *session) narrate(*world.World, string) string {
	for i, app := range s.Summaries() {
		if s.told[i] != app.State && app.State != "submitted" && app.State != "not submitted yet" {
			s.told[i] = app.State
			// Labels and conditions are anybody's text: quoting keeps control characters off the terminal.
			line := strconv.QuoteToGraphic(fmt.Sprintf("%-12s %-21s %s", app.Name, app.Queue, app.State))
			s.say("%6.1fs  %s", time.Since(s.began).Seconds(), strings.ReplaceAll(line[1:len(line)-1], `\"`, `"`))
		}
	}
	return ""
}

package world

import (
	"fmt"
	"strings"
)

// Summary is where one application stands.
type Summary struct {
	Namespace, Name, Queue string
	// State is a few words for people, such as "running with 3 executors".
	State string
}

// Summaries lists every application, oldest first. Each keeps its index.
func (w *World) Summaries() (all []Summary) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, a := range w.apps {
		all = append(all, Summary{a.Namespace, a.Name, a.Queue, a.state()})
	}
	return all
}

func (a *app) state() string {
	switch {
	case a.submitted.IsZero():
		return "not submitted yet"
	case a.succeeded:
		return "finished"
	case a.driverLost:
		return "lost its driver"
	}
	var waiting *pod
	for _, p := range a.pods {
		if refusal(p.Pod) != nil && (waiting == nil || p.order < waiting.order) {
			waiting = p
		}
	}
	var why string
	if waiting != nil {
		why = ": " + refusal(waiting.Pod).Message
	}
	switch {
	case a.boundDrivers+a.boundExecutors == 0 && waiting == nil:
		return "submitted"
	case a.boundDrivers+a.boundExecutors == 0:
		return "waiting" + why
	case a.completed.IsZero() && (a.plan != nil || !a.executorRan):
		return "starting" + why
	case a.running == 1:
		return "running with 1 executor" + why
	}
	return fmt.Sprintf("running with %d executors%s", a.running, why)
}

// describe is the tail of a failure: where the first applications stand.
func (w *World) describe() string {
	const most = 12
	var text strings.Builder
	all := w.Summaries()
	for _, s := range all[:min(len(all), most)] {
		fmt.Fprintf(&text, "\n  %s: %s", s.Name, s.State)
	}
	if len(all) > most {
		fmt.Fprintf(&text, "\n  and %d more", len(all)-most)
	}
	return text.String()
}

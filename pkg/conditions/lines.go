package conditions

import (
	"container/list"
	"context"
	"time"
)

// job is one write to make.
type job struct {
	line lineKey
	name string
	// write runs without the Writer's lock. done runs with it, after the last attempt.
	write func(context.Context) error
	done  func()
	// attempts is how often to try. Zero is no limit.
	attempts, failures int

	cancelled bool
	timer     *time.Timer
	place     *list.Element
}

// lineKey gives each namespace one line for its waiting pods, who may be thousands, and one for everything else.
type lineKey struct {
	namespace string
	waits     bool
}

type line struct {
	jobs list.List
	turn *list.Element
}

// lines serves jobs in order within a line, and the lines in turn.
type lines struct {
	byKey map[lineKey]*line
	turns list.List
}

func (ls *lines) push(j *job) {
	l := ls.byKey[j.line]
	if l == nil {
		if ls.byKey == nil {
			ls.byKey = map[lineKey]*line{}
		}
		l = &line{}
		l.turn = ls.turns.PushBack(l)
		ls.byKey[j.line] = l
	}
	j.place = l.jobs.PushBack(j)
}

// pop returns nil when no job is due.
func (ls *lines) pop() *job {
	turn := ls.turns.Front()
	if turn == nil {
		return nil
	}
	ls.turns.MoveToBack(turn)
	j := turn.Value.(*line).jobs.Front().Value.(*job)
	ls.remove(j)
	return j
}

func (ls *lines) remove(j *job) {
	if j.place == nil {
		return
	}
	l := ls.byKey[j.line]
	l.jobs.Remove(j.place)
	j.place = nil
	if l.jobs.Len() == 0 {
		ls.turns.Remove(l.turn)
		delete(ls.byKey, j.line)
	}
}

package admission

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"muster.dev/muster/pkg/gang"
)

const (
	weekNodes = 100
	weekCores = 16 * weekNodes
	week      = 7 * 24 * time.Hour
	weekFile  = `
queues:
- {name: streaming, resources: {guaranteed: {cpu: 320}}}
- {name: batch, resources: {guaranteed: {cpu: 960}}}
- {name: adhoc, resources: {guaranteed: {cpu: 320}}}`
)

type weekFigures struct {
	jobs, unstarted, evictions int
	// allocated is the part of the cluster's cores that bound pods have, over the time in which work waits.
	allocated, waitingPart float64
	longestLarge           time.Duration
}

// playWeek plays eight streaming jobs that restart daily, batch jobs on the hour, ad hoc jobs under dynamic allocation
// by day, and every other day a gang of half the cluster. The load is near what the cluster can do.
func playWeek(t *testing.T, seed uint64, claims bool) (f weekFigures) {
	random := rand.New(rand.NewPCG(seed, 0))
	minutes := func(least, most int) time.Duration {
		return time.Duration(60*least+random.IntN(60*(most-least))) * time.Second
	}
	w := newWorld(t, weekFile, func(timers *Timers) {
		if !claims {
			timers.ClaimAfter = 0
		}
	})
	w.audited = false
	for i, zone := range []string{"a", "b"} {
		w.addNodes(fmt.Sprint("node", i), weekNodes/2, 16, corev1.LabelTopologyZone, zone)
	}
	var all, large []*job
	at := func(when time.Duration, spec job, list ...*[]*job) {
		f.jobs++
		spec.id, spec.startup = fmt.Sprint("job", f.jobs), 8*time.Second
		w.after(when, func() {
			j := w.submit(spec)
			for _, l := range append(list, &all) {
				*l = append(*l, j)
			}
			if j.most > 0 {
				w.after(2*time.Minute, func() { w.scale(j, j.most) })
			}
		})
	}
	for day := time.Duration(0); day < week; day += 24 * time.Hour {
		for i := range 8 {
			at(day, job{appName: fmt.Sprint("stream", i), queue: "root.streaming", executors: 12 + random.IntN(6), cores: 2,
				run: 24*time.Hour - 3*time.Minute, options: gang.Options{HoldFor: 5 * time.Minute}})
		}
		if day%(48*time.Hour) == 0 {
			at(day+10*time.Hour+minutes(5, 50), job{queue: "root.batch", account: "reports", executors: weekCores/2/4 - 1, cores: 4, run: time.Hour}, &large)
		}
		for hour := range 24 {
			start := day + time.Duration(hour)*time.Hour
			for range 46 {
				at(start+minutes(0, 5), job{queue: "root.batch", account: fmt.Sprint("ads", random.IntN(4)),
					executors: 4 + random.IntN(24), cores: 2 << random.IntN(2), run: minutes(8, 45)})
			}
			for i := 0; hour >= 8 && hour < 20 && i < 30; i++ {
				at(start+minutes(0, 60), job{queue: "root.adhoc", account: fmt.Sprint("analyst", random.IntN(20)),
					executors: 2, least: 1, most: 4 + random.IntN(30), cores: 1 + random.Int64N(2), run: minutes(3, 30)})
			}
		}
	}
	var waited, used float64
	w.tick = func(d time.Duration) {
		if l := &w.a.line; len(l.byPool)+len(l.byAccount) > 0 {
			waited += d.Seconds()
			used += d.Seconds() * float64(w.inTree["root"].CPU) / 1000 / weekCores
		}
	}
	w.pass(week + 24*time.Hour)
	for _, j := range all {
		if j.started.IsZero() {
			f.unstarted++
		}
	}
	for _, j := range large {
		f.longestLarge = max(f.longestLarge, j.started.Sub(j.submitted).Round(time.Minute))
	}
	f.allocated, f.waitingPart, f.evictions = used/waited, waited/week.Seconds(), w.evictions
	if f.unstarted == 0 {
		w.expectNothingHeld()
	}
	return f
}

// The world fails the test if a driver is evicted. Run with -v for the figures.
func TestAMixedWeek(t *testing.T) {
	with, without := playWeek(t, 1, true), playWeek(t, 1, false)
	t.Logf("with claims:    %+v", with)
	t.Logf("without claims: %+v", without)
	expect(t, "gangs that never started", with.unstarted, 0)
	if with.allocated < 0.9 {
		t.Errorf("the cluster was %.1f%% allocated while work waited, want 90%%", 100*with.allocated)
	}
	if with.longestLarge >= without.longestLarge {
		t.Errorf("the largest gangs waited up to %s with claims and %s without", with.longestLarge, without.longestLarge)
	}
}

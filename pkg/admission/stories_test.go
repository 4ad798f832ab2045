package admission

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/reason"
)

const twoQueues = "queues: [{name: a}, {name: b}]"

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// stream submits a job like spec at a steady pace.
func (w *world) stream(spec job, every time.Duration, count int) {
	for i := range count {
		j := spec
		j.id = fmt.Sprint(spec.id, i)
		w.after(time.Duration(i)*every, func() { w.submit(j) })
	}
}

func TestUnclaimedSlotsLapseAndALateGangStillStartsWhole(t *testing.T) {
	w := newWorld(t, twoQueues)
	w.addNodes("node", 1, 6)
	slow := w.submit(job{id: "slow", queue: "root.a", executors: 4, startup: 6 * time.Minute})
	next := w.submit(job{id: "next", queue: "root.a", executors: 2, run: 3 * time.Minute})
	w.pass(4 * time.Minute)
	expect(t, "next, while the slots are held", next.waits(), reason.NodesFull)
	w.pass(3 * time.Minute)
	expect(t, "next's executors, once they have lapsed", next.bound(), 2)
	expect(t, "slow's executors, with room for two", slow.bound(), 0)
	w.pass(2 * time.Minute)
	expect(t, "slow's executors", slow.bound(), 4)
}

func TestADriverThatNeverStartsGivesUpItsPlaceUnderMaxApplications(t *testing.T) {
	w := newWorld(t, "queues: [{name: a, maxapplications: 1}]")
	w.addNodes("node", 1, 16)
	w.submit(job{id: "stuck", queue: "root.a", executors: 2, neverStarts: true})
	next := w.submit(job{id: "next", queue: "root.a", executors: 2})
	w.pass(14 * time.Minute)
	expect(t, "next", next.waits(), reason.QueueFull)
	w.pass(2 * time.Minute)
	expect(t, "next's executors", next.bound(), 2)
}

func TestABrokenPlanStartsWithWhatFitsInTheEnd(t *testing.T) {
	w := newWorld(t, twoQueues)
	w.addNodes("node", 1, 5)
	j := w.submit(job{id: "low", queue: "root.a", executors: 3, forecastCores: 1, cores: 2})
	w.pass(9 * time.Minute)
	expect(t, "executors", j.bound(), 0)
	expect(t, "reason", j.waits(), reason.NodesFull)
	w.pass(2 * time.Minute)
	expect(t, "executors after the limit", j.bound(), 2)
	expect(t, "it says so", slices.Contains(j.notices, NoticePartialStart), true)
}

func TestTheOlderOfTwoBrokenPlansTakesTheYoungersSlots(t *testing.T) {
	w := newWorld(t, twoQueues)
	w.addNodes("node", 1, 10)
	first := w.submit(job{id: "first", queue: "root.a", executors: 3, forecastCores: 1, cores: 2, startup: time.Minute, run: time.Minute})
	w.pass(time.Second)
	second := w.submit(job{id: "second", queue: "root.a", executors: 4, forecastCores: 1, cores: 2, startup: time.Second})
	w.pass(90 * time.Second)
	expect(t, "first's executors", first.bound(), 3)
	expect(t, "second's executors", second.bound(), 0)
	w.pass(time.Minute)
	expect(t, "second's executors", second.bound(), 4)
}

func TestAStuckPodFreesItsQuotaButNotItsNode(t *testing.T) {
	w := newWorld(t, "queues: [{name: a, resources: {max: {cpu: 4}}}]")
	w.addNodes("node", 1, 4)
	stuck := w.submit(job{id: "stuck", queue: "root.a", single: true, cores: 4})
	next := w.submit(job{id: "next", queue: "root.a", executors: 1})
	w.pass(time.Second)
	w.update(stuck.driver, func(p *corev1.Pod) { p.DeletionTimestamp = new(p.CreationTimestamp) })
	w.pass(time.Minute)
	expect(t, "next", next.waits(), reason.QueueFull)
	w.pass(2 * time.Minute)
	expect(t, "next, after the bound", next.waits(), reason.NodesFull)
}

func TestGuaranteesSplitABacklogAtEveryLevel(t *testing.T) {
	w := newWorld(t, `
queues:
- {name: small, resources: {guaranteed: {cpu: 400}}}
- name: large
  queues: [{name: x, resources: {guaranteed: {cpu: 300}}}, {name: y, resources: {guaranteed: {cpu: 900}}}]`)
	w.addNodes("node", 20, 8)
	for i := range 3000 {
		queue := []string{"root.small", "root.large.x", "root.large.y"}[i%3]
		w.submit(job{id: fmt.Sprint("job", i), queue: queue, executors: 1, run: time.Duration(60+i%7*10) * time.Second})
	}
	w.audited = false
	for range 10 {
		w.pass(time.Minute)
		for path, cores := range map[string]int64{"root.small": 40, "root.large.x": 30, "root.large.y": 90} {
			if got := w.inTree[path].CPU / 1000; got < cores-2 || got > cores+2 {
				t.Fatalf("%s holds %d cores, want %d to within a gang", path, got, cores)
			}
		}
	}
}

func TestOneUsersBacklogDoesNotBuryAnothersJob(t *testing.T) {
	w := newWorld(t, twoQueues)
	w.addNodes("node", 1, 2)
	w.stream(job{id: "flood", queue: "root.a", account: "ads", executors: 1, run: time.Minute}, 0, 50)
	w.pass(time.Second)
	one := w.submit(job{id: "one", queue: "root.a", account: "etl", executors: 1})
	w.pass(61 * time.Second)
	expect(t, "the other user's executors", one.bound(), 1)
}

func TestAClaimOutlastsTheFallingShareOfThoseItHoldsOff(t *testing.T) {
	w := newWorld(t, twoQueues)
	w.addNodes("node", 10, 10)
	w.submit(job{id: "service", queue: "root.a", executors: 29})
	w.stream(job{id: "small", queue: "root.b", executors: 1, run: 2 * time.Minute}, 2*time.Second, 600)
	w.pass(3 * time.Minute)
	large := w.submit(job{id: "large", queue: "root.a", executors: 59})
	w.pass(4 * time.Minute)
	expect(t, "the large gang's executors", large.bound(), 59)
}

func TestAClaimThatGainsNothingLapses(t *testing.T) {
	w := newWorld(t, twoQueues)
	w.addNodes("node", 1, 10)
	w.submit(job{id: "endless", queue: "root.a", executors: 3})
	large := w.submit(job{id: "large", queue: "root.a", executors: 7})
	w.pass(time.Second)
	w.submit(job{id: "first", queue: "root.a", executors: 1, run: time.Second})
	w.pass(time.Minute)
	second := w.submit(job{id: "second", queue: "root.a", executors: 1})
	w.pass(time.Minute)
	expect(t, "second", second.waits(), reason.BehindClaim)
	w.pass(5 * time.Minute)
	expect(t, "second's executors", second.bound(), 1)
	expect(t, "large", large.waits(), reason.NodesFull)
}

const guarantees = `
queues:
- {name: a, resources: {guaranteed: {cpu: 4}}}
- {name: b, resources: {guaranteed: {cpu: 12}}}`

func TestReclaim(t *testing.T) {
	for _, c := range []struct {
		name      string
		borrowers []job
		asks      int // executors
		evicted   []int
		starts    bool
	}{
		{"surplus goes before members", []job{{executors: 5}, {executors: 9, least: 1, most: 9}}, 3, []int{0, 4}, true},
		{"one large victim before several small", []job{{executors: 6, least: 1, most: 6}, {executors: 2, cores: 4, least: 1, most: 2}}, 3, []int{0, 1}, true},
		{"streaming jobs go last", []job{{executors: 7, options: gang.Options{HoldFor: time.Minute}}, {executors: 7}}, 7, []int{2, 6}, true},
		{"asking to be spared defeats no guarantee", []job{{executors: 15, options: gang.Options{Spare: true}}}, 5, []int{6}, true},
		{"nothing goes unless the whole gang then fits", []job{{executors: 3}, {executors: 3}, {executors: 3}, {executors: 3}}, 9, []int{0, 0, 0, 0}, false},
		{"the failure limit holds", []job{{executors: 15, failureLimit: 3}}, 5, []int{0}, false},
		{"an ask beyond the guarantee takes nothing", []job{{executors: 15}}, 12, []int{0}, false},
		{"slots go before pods", []job{{executors: 7}, {executors: 7, least: 1, most: 7, startup: time.Hour}}, 3, []int{0, 0}, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := newWorld(t, guarantees)
			w.addNodes("node", 1, 16)
			var borrowers []*job
			for i, spec := range c.borrowers {
				spec.id, spec.queue = fmt.Sprint("borrower", i), "root.a"
				borrowers = append(borrowers, w.submit(spec))
			}
			w.pass(time.Second)
			owner := w.submit(job{id: "owner", queue: "root.b", executors: c.asks})
			w.pass(29 * time.Second)
			expect(t, "evictions within the delay", w.evictions, 0)
			w.pass(3 * time.Minute)
			for i, j := range borrowers {
				expect(t, j.id+"'s evictions", j.evicted, c.evicted[i])
			}
			expect(t, "the owner started", owner.bound() == c.asks, c.starts)
		})
	}
}

func TestAHoldSurvivesARestartAndGoesToALargerSuccessor(t *testing.T) {
	w := newWorld(t, twoQueues)
	w.addNodes("node", 1, 8)
	stream := job{id: "run1", appName: "clicks", queue: "root.a", executors: 3, options: gang.Options{HoldFor: 5 * time.Minute}}
	first, batch := w.submit(stream), w.submit(job{id: "batch", queue: "root.a", executors: 3, run: 3 * time.Minute})
	w.pass(0)
	rival := w.submit(job{id: "rival", appName: "clicks", account: "other", queue: "root.a", executors: 3})
	w.pass(time.Minute)
	w.finish(first)
	w.pass(time.Second)
	w.restart()
	stream.id, stream.executors = "run2", 5
	second := w.submit(stream)
	w.pass(time.Minute)
	expect(t, "the rival was admitted", rival.admitted(), false)
	w.pass(2 * time.Minute)
	expect(t, "the batch job is over", batch.over, true)
	expect(t, "the successor's executors", second.bound(), 5)
}

func TestMusterBacksOffFromANodeThatFailsItsPods(t *testing.T) {
	w := newWorld(t, twoQueues)
	w.addNodes("node", 2, 8)
	j := w.submit(job{id: "job", queue: "root.a", executors: 3})
	w.pass(time.Second)
	broken := j.members[0].object.Spec.NodeName
	for _, p := range slices.Clone(j.members) {
		w.remove(p)
		w.a.PodFailed(&corev1.Pod{ObjectMeta: p.object.ObjectMeta, Status: corev1.PodStatus{Reason: "UnexpectedAdmissionError"}})
	}
	other := w.submit(job{id: "other", queue: "root.a", executors: 5})
	w.pass(5 * time.Second)
	expect(t, "executors", j.bound(), 3)
	expect(t, "pods on the broken node", w.onNode[broken].Pods, 1)
	expect(t, "the other job", other.waits(), reason.NodesFull)
	w.pass(time.Minute)
	expect(t, "the other job's executors, once the node is tried again", other.bound(), 5)
}

func TestDemandIsChargedAgainstQuotaAndExpires(t *testing.T) {
	w := newWorld(t, "queues: [{name: a, resources: {max: {cpu: 10}}}]")
	w.a.SetDemand(true)
	w.stream(job{id: "job", queue: "root.a", executors: 3}, 0, 5)
	w.pass(time.Second)
	demands, until := w.a.Demands()
	expect(t, "gangs asked for", len(demands), 2)
	expect(t, "expiry", until, w.now().Add(w.timers.Demand))
	w.pass(w.timers.Demand)
	demands, _ = w.a.Demands()
	expect(t, "the first that is asked for after that", demands[0].Name, "job2")
}

func TestTheSelfCheckRepairsDrift(t *testing.T) {
	w := newWorld(t, twoQueues)
	w.addNodes("node", 1, 8)
	w.submit(job{id: "job", queue: "root.a", executors: 3})
	w.pass(time.Second)
	pl := w.a.placesOn(w.a.cluster.Find("node-0"))[0]
	w.a.book(pl, pl.requests)
	expect(t, "differences found", len(w.a.Audit()), 4) // the application, two queues and the node
	expect(t, "differences left", len(w.a.Audit()), 0)
	expect(t, "the metric", w.a.Snapshot().Counters.Drift, 4)
}

func TestALongLineIsIdleWhileNothingChanges(t *testing.T) {
	w := newWorld(t, twoQueues)
	w.addNodes("node", 1, 8)
	w.submit(job{id: "holder", queue: "root.a", executors: 7})
	for i := range 500 {
		w.submit(job{id: fmt.Sprint("job", i), queue: "root.a", executors: 1 + i%7})
	}
	w.pass(time.Minute)
	expect(t, "asks for 500 gangs of 7 kinds", len(w.a.line.classes), 7)
	expect(t, "the next step", w.a.Due(), time.Time{})
}

func TestADeadlineForNodesStopsOnceTheGangHasThem(t *testing.T) {
	w := newWorld(t, twoQueues)
	j := w.submit(job{id: "job", queue: "root.a", executors: 2, startup: 2 * time.Minute,
		options: gang.Options{JointStart: true, Deadline: gang.Deadline{After: time.Minute, NodesOnly: true}}})
	j.target = 1
	w.pass(time.Second)
	w.addNodes("node", 1, 4)
	w.pass(3 * time.Minute)
	w.scale(j, 2)
	w.pass(time.Second)
	expect(t, "it failed", j.failed, false)
	expect(t, "executors", j.bound(), 2)
}

func TestAPendingPodOfAnotherShapeDoesNotKeepSlotsFromLapsing(t *testing.T) {
	w := newWorld(t, twoQueues)
	w.addNodes("node", 1, 8)
	j := w.submit(job{id: "hoarder", queue: "root.a", executors: 7, options: gang.Options{JointStart: true}})
	j.target = 1
	w.pass(time.Second)
	odd := w.newPod("odd", room(100, 1, 0))
	odd.job, odd.role, w.pods[odd.object.UID] = j, gang.Member, odd
	w.a.SetPod(gang.Pod{Object: odd.object, Role: gang.Member, Driver: j.driver.object.UID, Group: "profile-1", Executor: true})
	next := w.submit(job{id: "next", queue: "root.a", executors: 4})
	w.pass(6 * time.Minute)
	expect(t, "next's executors", next.bound(), 4)
}

func TestAMemberThatWasRefusedJoinsOnceItsAccountIsAllowed(t *testing.T) {
	w := newWorld(t, "queues: [{name: a, submitacl: 'system:serviceaccount:spark:default'}]")
	w.addNodes("node", 1, 8)
	j := w.submit(job{id: "job", queue: "root.a", executors: 1, startup: time.Second})
	w.pass(0)
	j.account = "other"
	w.pass(2 * time.Second)
	expect(t, "reason", j.waits(), reason.NoQueue)
	w.edit(twoQueues)
	w.pass(time.Second)
	expect(t, "executors", j.bound(), 1)
}

func TestALeftoverExecutorIsExplainedAndNeverBound(t *testing.T) {
	w := newWorld(t, twoQueues)
	w.addNodes("node", 1, 8)
	j := w.submit(job{id: "job", queue: "root.a", executors: 1})
	w.pass(time.Second)
	w.finish(j)
	leftover := w.create(j, gang.Member, "leftover", room(1, 1, 0))
	w.pass(time.Minute)
	e, _ := w.a.Explain("spark", "leftover")
	expect(t, "reason", e.Reason.Kind, string(reason.DriverGone))
	expect(t, "node", leftover.object.Spec.NodeName, "")
}

func TestInitialExecutorsAreCutDownToFitBesideOtherSchedulersPods(t *testing.T) {
	w := newWorld(t, twoQueues)
	w.addNodes("node", 2, 8)
	w.addForeign("node-0", 1)
	w.addForeign("node-1", 1)
	j := w.submit(job{id: "job", queue: "root.a", executors: 3, cores: 4, least: 1, most: 3})
	w.pass(4 * time.Minute)
	expect(t, "reason while those pods may yet end", j.waits(), reason.NodesFull)
	w.pass(2 * time.Minute)
	expect(t, "executors", j.bound(), 2)
}

func TestExecutorsStayInTheirDriversRequiredZoneAcrossARestart(t *testing.T) {
	w := newWorld(t, twoQueues)
	w.addNodes("west", 1, 8, corev1.LabelTopologyZone, "west")
	j := w.submit(job{id: "job", queue: "root.a", executors: 3, startup: time.Minute, options: gang.Options{Topology: gang.Topology{Mode: gang.Required}}})
	w.pass(time.Second)
	w.addNodes("east", 1, 8, corev1.LabelTopologyZone, "east")
	w.addForeign("east-0", 4)
	w.restart()
	w.pass(time.Minute)
	expect(t, "pods in the driver's zone", w.onNode["west-0"].Pods, 4)
	expect(t, "executors", j.bound(), 3)
}

func TestAWaitingGangIsCutDownWhenItsPoolShrinks(t *testing.T) {
	w := newWorld(t, twoQueues)
	w.addNodes("node", 2, 8)
	w.submit(job{id: "first", queue: "root.a", executors: 7, run: time.Minute})
	j := w.submit(job{id: "job", queue: "root.a", executors: 11, least: 1, most: 11})
	w.pass(time.Second)
	w.removeNode("node-1")
	w.pass(2 * time.Minute)
	expect(t, "executors", j.bound(), 7)
}

func TestAJobThatScaledToZeroDoesNotNeedItsInitialExecutorsAgainAfterARestart(t *testing.T) {
	w := newWorld(t, twoQueues)
	w.addNodes("node", 1, 8)
	notebook := w.submit(job{id: "notebook", queue: "root.a", executors: 6, most: 6})
	w.pass(time.Minute)
	w.scale(notebook, 0)
	w.submit(job{id: "batch", queue: "root.a", executors: 3})
	w.pass(time.Hour)
	w.restart()
	w.scale(notebook, 1)
	w.pass(time.Second)
	expect(t, "executors", notebook.bound(), 1)
}

func TestAPodOfNoGangIsNotExplainedAsADriver(t *testing.T) {
	w := newWorld(t, twoQueues)
	w.submit(job{id: "web", queue: "root.a", single: true, cores: 3})
	w.pass(time.Second)
	e, _ := w.a.Explain("spark", "web")
	if !e.Driver.IsZero() || len(e.Groups) != 1 || e.Groups[0].Name != "pod" || e.Groups[0].Requests.CPU != 3000 {
		t.Errorf("it needs a driver of %s and %+v, want one pod of 3 cores", e.Driver, e.Groups)
	}
}

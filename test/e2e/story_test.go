//go:build e2e

package e2e

import (
	"net/url"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster.dev/muster/internal/sandbox"
	"muster.dev/muster/internal/sandbox/sandboxtest"
	"muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/gang"
)

const twoTeams = `
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: ads
            properties: {preemption.delay: 1s}
            resources:
              guaranteed: {vcore: 8, memory: 64Gi}
              max: {vcore: 12, memory: 96Gi}
          - name: research
            resources:
              guaranteed: {vcore: 4}
`

// startTwoTeams runs the real scheduler on 16 cores, all of which root.research has borrowed.
func startTwoTeams(t *testing.T) (*world.World, *sandbox.Scheduler) {
	cluster := sandboxtest.Start(t)
	w := world.New(t.Context(), t, cluster.ControlPlane, world.Options{})
	t.Cleanup(w.Close)
	w.AddNodes(world.Nodes{Count: 4, CPU: "4", Zones: []string{"east", "west"}})
	w.SetQueues(twoTeams)
	scheduler := cluster.StartScheduler()
	w.Supervise(scheduler.Process)
	w.Submit(world.App{Name: "train", Queue: "root.research", Executors: 2, MaxExecutors: 15})
	w.Await("train", world.Completed.Is(1))
	w.Scale("train", 15)
	w.Await("train", world.Executors.Is(15))
	return w, scheduler
}

func TestConsoleThroughWaitStartReclaimAndFinish(t *testing.T) {
	w, scheduler := startTwoTeams(t)
	b := openBrowser(t, scheduler.URL)
	b.open("/queues")
	b.sees("16 of 16 cores", "8 guaranteed · 12 max")

	// Its own queue has nothing to reclaim with, so it waits for nodes.
	w.AddPods(world.Pod{Name: "report", Queue: "root.research", CPU: "4", Edit: func(pod *corev1.Pod) {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, gang.LabelAppID, scriptTag)
	}})
	b.press("2")
	b.sees("1 application,", "root.research", "Nodes full")
	b.screenshot("story-waiting")
	b.click(scriptTag)
	b.sees("Waiting", "ID "+scriptTag, "Why it waits: nodes full", "Holding the room", "train")
	b.until("document.querySelectorAll('main script').length", "0")
	b.screenshot("story-explanation")

	w.AddNodes(world.Nodes{Name: "more", CPU: "4", Zones: []string{"east"}})
	b.sees(scriptTag+" Running", "more-0 1 pod", "!Why it waits")
	b.screenshot("story-running")

	b.press("3")
	w.Submit(world.App{Name: "billing", Queue: "root.ads", Executors: 5})
	b.sees("billing spark Running root.ads", "5 of 5", "9 (7 surplus)")
	w.Await("train", world.Executors.Is(9), world.DriversLost.Is(0))
	b.press("4")
	b.sees("east 3 nodes · 0 cores free")
	b.screenshot("story-nodes")

	b.open("/applications/spark/" + url.PathEscape(scriptTag))
	w.DeletePods("report")
	b.sees(scriptTag+" Finished", "!Using")

	w.SetQueues("partitions: [")
	b.press("5")
	b.sees("The last edit was refused", "preemption.delay: 1s")
}

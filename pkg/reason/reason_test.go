package reason

import (
	"testing"

	"muster.dev/muster/pkg/resources"
)

var gang = []Part{{"driver", 1, resources.Amount{CPU: 1000}}, {"executor", 50, resources.Amount{CPU: 2000, Memory: 4 << 30}}}

func full(used int64) *Reason {
	return &Reason{Kind: QueueFull, Parts: gang, Limit: &Limit{Owner: "queue root.ads", Resource: resources.CPU, Max: 200_000, Used: used, Need: 101_000}}
}

func TestWords(t *testing.T) {
	for want, r := range map[string]*Reason{
		"queue root.ads has 12 of 200 cores free and the gang needs 101 (1 driver of 1 + 50 executors of 2); it waits until other work there ends": full(188_000),
		"queue root.ads has 12 of 100 cores free and the gang needs 101 (1 driver of 1 + 50 executors of 2); it can never start: " +
			"lower spark.executor.instances (or the declared minimum) or the executors' size, or raise the max of queue root.ads to 189 cores": {Kind: QueueFull, Parts: gang, Never: true,
			Limit: &Limit{Owner: "queue root.ads", Resource: resources.CPU, Max: 100_000, Used: 88_000, Need: 101_000}},
		"the nodes have room for 38 of 50 executors (2 cores, 4Gi of memory each), in a gang of 1 driver + 50 executors: " +
			"9 node(s) have too little free cpu, 2 node(s) are cordoned; it waits for room": {Kind: NodesFull, Parts: gang,
			Nodes: &Nodes{Part: 1, Placed: 38, Others: map[string]int{"are cordoned": 2, "have too little free cpu": 9}}},
	} {
		if got := r.String(); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestTheRemedyCountsTheMembersWithNoNode(t *testing.T) {
	r := &Reason{Kind: NodesFull, Parts: gang, Nodes: &Nodes{Part: 1, Placed: 38}}
	if got, want := r.Remedy(), "add nodes with room for 12 more executors (2 cores, 4Gi of memory each)"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestACauseIgnoresUsageButNotTheLimit(t *testing.T) {
	raised := full(150_000)
	raised.Limit.Max++
	if full(150_000).Cause() != full(160_000).Cause() || full(150_000).Cause() == raised.Cause() {
		t.Fatal("a pod would be written to for each change of usage, or not for a change of the limit")
	}
}

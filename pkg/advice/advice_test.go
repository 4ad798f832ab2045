package advice

import (
	"strings"
	"testing"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/resources"
	"muster.dev/muster/pkg/status"
)

func node(cores, gibibytes int64) resources.Amount {
	return resources.Amount{CPU: cores * 1000, Memory: gibibytes << 30, Pods: 110}
}

func TestAdvice(t *testing.T) {
	type story = *status.Explanation
	nodes := func(sizes ...resources.Amount) func(story) { return func(e story) { e.Evidence.NodeSizes = sizes } }
	gpus := func(n int64) resources.Amount { return resources.Of(resources.Entry{Name: "nvidia.com/gpu", Value: n}) }
	for name, c := range map[string]struct {
		given func(story)
		want  string
	}{
		"nothing is wrong": {func(story) {}, ""},
		"nothing is known": {func(e story) { *e = status.Explanation{} }, ""},
		"not Spark":        {func(e story) { e.Groups[0].Name, e.Evidence.OOMKilled = "worker", 1 }, ""},

		"killed": {func(e story) { e.Evidence.OOMKilled = 3 },
			"memoryOverheadFactor from 0.1 to 0.2; each executor pod then takes 4915Mi instead of 4505Mi"},
		"killed at the floor": {func(e story) { e.Evidence.OOMKilled, e.Evidence.HeapMiB, e.Evidence.OverheadMiB = 1, 1024, 384 },
			"memoryOverheadFactor from 0.1 to 0.6"},
		"killed with a fixed overhead": {func(e story) { e.Evidence.OOMKilled, e.Evidence.OverheadFactor = 1, 0 },
			"spark.executor.memoryOverhead from 409m to 819m"},
		"killed in client mode": {func(e story) { e.Evidence = status.Evidence{OOMKilled: 1} }, "memoryOverheadFactor to 0.2 or more"},

		"evicted": {func(e story) { e.Evidence.StorageEvictions = 2 }, "2 executors were evicted for local storage: request more"},
		"evicted from an emptyDir": {func(e story) { e.Evidence.StorageEvictions, e.Evidence.SpillBytes = 1, 8<<30 },
			"1 executor was evicted for local storage, and the spill volume is an emptyDir of 8Gi"},
		"a small spill volume": {func(e story) { e.Evidence.SpillBytes = 1 << 30 }, "emptyDir.spark-local-dir-1.options.sizeLimit"},
		"a large spill volume": {func(e story) { e.Evidence.SpillBytes = 2 << 30 }, ""},

		"a partition for each core": {func(e story) { e.Groups[0].Count = 100 }, ""},
		"too few partitions":        {func(e story) { e.Groups[0].Count = 150 }, "is 200 and the executors have 300 cores, so 100 of them idle"},
		"a restart with no change":  {func(e story) { e.Evidence.PreviousShufflePartitions = 200 }, ""},
		"a restart with a change":   {func(e story) { e.Evidence.PreviousShufflePartitions = 64 }, "changed from 64 to 200"},

		"a good fit":            {nodes(node(8, 32)), ""},
		"no fit":                {nodes(node(1, 32)), ""},
		"a remainder":           {nodes(node(3, 8), node(1, 1)), "until a pod is within 1.5 cores, 4Gi of memory, and 2 fit"},
		"one good size of node": {nodes(node(3, 8), node(8, 32)), ""},
		"memory runs out first": {nodes(node(16, 14)), "strands 10 cores, 821Mi of memory: memory runs out first"},
		"cores run out first":   {nodes(node(8, 128)), "cores run out first"},
		"devices run out sooner": {func(e story) {
			nodes(node(8, 128).Add(gpus(1)))(e)
			e.Groups[0].Requests = e.Groups[0].Requests.Add(gpus(1))
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			e := &status.Explanation{
				Groups: []status.Group{{Name: gang.ExecutorGroup, Count: 10, Requests: resources.Amount{CPU: 2000, Memory: 4505 << 20, Pods: 1}}},
				Evidence: status.Evidence{Facts: gang.Facts{ExecutorCores: 2, HeapMiB: 4096, OverheadMiB: 409, OverheadFactor: 0.1,
					ShufflePartitions: 200, SpillVolume: "spark-local-dir-1"}},
			}
			c.given(e)
			if got := For(e); len(got) != min(len(c.want), 1) || !strings.Contains(strings.Join(got, ""), c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

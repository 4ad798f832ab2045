// Package advice turns what is known of an application into changes to its Spark settings.
// It says nothing where the evidence is missing.
package advice

import (
	"fmt"
	"slices"

	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/resources"
	"muster.dev/muster/pkg/status"
)

const (
	mebibyte   = 1 << 20
	smallSpill = 1 << 30
)

// For lists the sizing advice that the evidence supports, the most pressing first.
func For(e *status.Explanation) (advice []string) {
	var executors status.Group
	if i := slices.IndexFunc(e.Groups, func(g status.Group) bool { return g.Name == gang.ExecutorGroup }); i >= 0 {
		executors = e.Groups[i]
	} else if len(e.Groups) > 0 {
		return nil // not Spark's default executors, so its settings would not help
	}
	evidence := &e.Evidence
	for _, text := range []string{
		outOfMemory(evidence, executors.Requests),
		spill(evidence),
		ignoredPartitions(evidence),
		idleCores(evidence, executors.Count),
		stranded(evidence.NodeSizes, executors.Requests),
	} {
		if text != "" {
			advice = append(advice, text)
		}
	}
	return advice
}

func executorsWere(n int) string {
	if n == 1 {
		return "1 executor was"
	}
	return fmt.Sprintf("%d executors were", n)
}

func memory(bytes int64) string { return resources.Number(resources.Memory, bytes) }

// outOfMemory advises half as much overhead again, since the floor or an earlier raise may already pass a factor of 0.2.
func outOfMemory(e *status.Evidence, each resources.Amount) string {
	if e.OOMKilled == 0 {
		return ""
	}
	what := executorsWere(e.OOMKilled) + " killed for passing the container's memory limit, which means memory outside the heap: "
	if e.HeapMiB <= 0 {
		return what + "raise spark.executor.memoryOverheadFactor to 0.2 or more"
	}
	tenths := max(2, (15*e.OverheadMiB+e.HeapMiB-1)/e.HeapMiB)
	factor := float64(tenths) / 10
	overhead := int64(factor * float64(e.HeapMiB))
	change := fmt.Sprintf("raise spark.executor.memoryOverheadFactor from %g to %g", e.OverheadFactor, factor)
	if e.OverheadFactor == 0 { // a size outranks any factor
		change = fmt.Sprintf("raise spark.executor.memoryOverhead from %dm to %dm", e.OverheadMiB, overhead)
	}
	if each.Memory == 0 {
		return what + change
	}
	return fmt.Sprintf("%s%s; each executor pod then takes %s instead of %s",
		what, change, memory(each.Memory+(overhead-e.OverheadMiB)*mebibyte), memory(each.Memory))
}

func spill(e *status.Evidence) string {
	const claim = "spill to a claim (spark.kubernetes.executor.volumes.persistentVolumeClaim.spark-local-dir-1.options.claimName=OnDemand)"
	limited := e.SpillVolume != "" && e.SpillBytes > 0
	raise := fmt.Sprintf("raise its sizeLimit (spark.kubernetes.executor.volumes.emptyDir.%s.options.sizeLimit, or in the pod template), or %s",
		e.SpillVolume, claim)
	switch {
	case e.StorageEvictions > 0 && limited:
		return fmt.Sprintf("%s evicted for local storage, and the spill volume is an emptyDir of %s: %s",
			executorsWere(e.StorageEvictions), memory(e.SpillBytes), raise)
	case e.StorageEvictions > 0:
		return executorsWere(e.StorageEvictions) + " evicted for local storage: request more ephemeral-storage in the executor pod template, or " + claim
	case limited && e.SpillBytes <= smallSpill:
		return fmt.Sprintf("the spill volume is an emptyDir of only %s, and an executor that fills it is evicted: %s", memory(e.SpillBytes), raise)
	}
	return ""
}

func ignoredPartitions(e *status.Evidence) string {
	if e.PreviousShufflePartitions == 0 || e.ShufflePartitions == 0 || e.PreviousShufflePartitions == e.ShufflePartitions {
		return ""
	}
	return fmt.Sprintf("spark.sql.shuffle.partitions changed from %d to %d in this restart, but a stateful streaming query keeps the count "+
		"in its checkpoint, so the change does nothing for it: give the query a new checkpointLocation, which drops its state, or set it back",
		e.PreviousShufflePartitions, e.ShufflePartitions)
}

func idleCores(e *status.Evidence, executors int) string {
	cores := executors * e.ExecutorCores
	if e.ShufflePartitions == 0 || e.ShufflePartitions >= cores {
		return ""
	}
	return fmt.Sprintf("spark.sql.shuffle.partitions is %d and the executors have %d cores, so %d of them idle in every shuffle stage: "+
		"raise it to %d or a multiple of that", e.ShufflePartitions, cores, cores-e.ShufflePartitions, cores)
}

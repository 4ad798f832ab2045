package advice

import (
	"fmt"

	"muster.dev/muster/pkg/resources"
)

// The shares of a node, left over once it is full of executors, that are worth a word. Spark's default executor
// leaves two thirds of the memory of a general-purpose node, which is too common to call a fault.
const (
	leftOfBoth   = 0.25
	leftOfCores  = 0.5
	leftOfMemory = 0.75
)

// stranded speaks only if the shape wastes every size of node that it fits, and then of the size that it wastes least.
func stranded(nodes []resources.Amount, each resources.Amount) (advice string) {
	if each.CPU <= 0 || each.Memory <= 0 {
		return ""
	}
	compute := resources.Amount{CPU: each.CPU, Memory: each.Memory}
	least := 2.0
	for _, node := range nodes {
		n := node.Holds(&compute)
		if node.Pods == 0 {
			each.Pods = 0 // a size that does not say how many pods it takes
		}
		switch holds := node.Holds(&each); {
		case holds == 0:
			continue
		case holds < n:
			return "" // devices or storage run out first, and the rest of the node is not this shape's doing
		}
		left := node.Sub(compute.Times(n))
		cores, bytes := float64(left.CPU)/float64(node.CPU), float64(left.Memory)/float64(node.Memory)
		var change string
		switch {
		case min(cores, bytes) >= leftOfBoth:
			change = fmt.Sprintf("lower spark.executor.cores or spark.executor.memory until a pod is within %s, and %d fit",
				rounded(node.CPU/int64(n+1), node.Memory/int64(n+1)), n+1)
		case cores >= leftOfCores:
			change = "memory runs out first, so raise spark.executor.cores or lower spark.executor.memory"
		case bytes >= leftOfMemory:
			change = "cores run out first, so raise spark.executor.memory or lower spark.executor.cores"
		default:
			return ""
		}
		if cores+bytes < least {
			least, advice = cores+bytes, fmt.Sprintf("a node with %s holds %d of these executors and strands %s: %s",
				rounded(node.CPU, node.Memory), n, rounded(left.CPU, left.Memory), change)
		}
	}
	return advice
}

func rounded(millicores, bytes int64) resources.Amount {
	return resources.Amount{CPU: millicores, Memory: bytes - bytes%mebibyte}
}

package resources

import (
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func isBytes(name Name) bool {
	return name == Memory || name == Storage || strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
}

// Quantity is the exact Kubernetes form of a value.
func Quantity(name Name, value int64) resource.Quantity {
	switch {
	case name == CPU:
		return *resource.NewMilliQuantity(value, resource.DecimalSI)
	case isBytes(name):
		return *resource.NewQuantity(value, resource.BinarySI)
	}
	return *resource.NewQuantity(value, resource.DecimalSI)
}

// Number writes a value for people, without its resource: "1.5", "4915Mi", "2".
func Number(name Name, value int64) string {
	if name == CPU {
		return strconv.FormatFloat(float64(value)/1000, 'f', -1, 64)
	}
	q := Quantity(name, value)
	if isBytes(name) && value%(1<<20) != 0 && value%1000 == 0 {
		q.Format = resource.DecimalSI
	}
	return q.String()
}

// Words writes a value with its resource: "1.5 cores", "4915Mi of memory", "2 nvidia.com/gpu".
func Words(name Name, value int64) string {
	switch number := Number(name, value); {
	case name == CPU && value == 1000:
		return "1 core"
	case name == CPU:
		return number + " cores"
	case name == Pods && value == 1:
		return "1 pod"
	case isBytes(name):
		return number + " of " + string(name)
	default:
		return number + " " + string(name)
	}
}

// String lists the resources, leaving out the count of pods: "2 cores, 4915Mi of memory".
func (a Amount) String() string {
	var parts Limits
	for name, value := range a.All() {
		if name != Pods {
			parts = append(parts, Entry{name, value})
		}
	}
	if len(parts) == 0 {
		return "nothing"
	}
	return parts.String()
}

// String lists the bounds.
func (l Limits) String() string {
	parts := make([]string, len(l))
	for i, e := range l {
		parts[i] = Words(e.Name, e.Value)
	}
	return strings.Join(parts, ", ")
}

// Package resources is the arithmetic of room: what a pod asks for, what a node or a queue has left.
// It knows nothing of who holds the room.
package resources

import (
	"cmp"
	"encoding/json"
	"iter"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Name is a Kubernetes resource name. CPU is counted in millicores, everything else in whole units.
type Name = corev1.ResourceName

// The resources that every node has.
const (
	CPU     = corev1.ResourceCPU
	Memory  = corev1.ResourceMemory
	Pods    = corev1.ResourcePods
	Storage = corev1.ResourceEphemeralStorage
)

// ceiling caps one pod's or one node's quantity, so that the sum over a cluster fits an int64.
const ceiling = 1 << 47

// Entry is a quantity of one resource.
type Entry struct {
	Name  Name
	Value int64
}

// Amount is a quantity of each resource. It is a value: no method changes its receiver.
type Amount struct {
	CPU, Memory, Pods, Storage int64
	extended                   []Entry // sorted by name, with no zeros
}

// Of builds an amount from entries.
func Of(entries ...Entry) (a Amount) {
	for _, e := range entries {
		switch e.Name {
		case CPU:
			a.CPU += e.Value
		case Memory:
			a.Memory += e.Value
		case Pods:
			a.Pods += e.Value
		case Storage:
			a.Storage += e.Value
		default:
			a.extended = merge(a.extended, []Entry{e}, add)
		}
	}
	return a
}

// FromList converts Kubernetes quantities, rounding up as the scheduler does.
func FromList(list corev1.ResourceList) Amount {
	entries := make([]Entry, 0, 8)
	for name, q := range list {
		entries = append(entries, Entry{name, min(Units(name, q), ceiling)})
	}
	return Of(entries...)
}

// Units converts a quantity to the unit that its resource is counted in. It saturates instead of overflowing.
func Units(name Name, q resource.Quantity) int64 {
	scale, factor := resource.Scale(0), 1.0
	if name == CPU {
		scale, factor = resource.Milli, 1000
	}
	if q.AsApproximateFloat64()*factor >= math.MaxInt64 {
		return math.MaxInt64
	}
	return q.ScaledValue(scale)
}

// Get returns the quantity of one resource.
func (a Amount) Get(name Name) int64 {
	switch name {
	case CPU:
		return a.CPU
	case Memory:
		return a.Memory
	case Pods:
		return a.Pods
	case Storage:
		return a.Storage
	}
	value, _ := Limits(a.extended).Get(name)
	return value
}

// All yields each resource that is not zero, in a fixed order.
func (a Amount) All() iter.Seq2[Name, int64] {
	return func(yield func(Name, int64) bool) {
		for _, e := range [...]Entry{{CPU, a.CPU}, {Memory, a.Memory}, {Storage, a.Storage}, {Pods, a.Pods}} {
			if e.Value != 0 && !yield(e.Name, e.Value) {
				return
			}
		}
		for _, e := range a.extended {
			if !yield(e.Name, e.Value) {
				return
			}
		}
	}
}

// Extended lists the resources beyond CPU, memory, pods and storage. The caller must not change it.
func (a Amount) Extended() []Entry { return a.extended }

// IsZero reports whether the amount is nothing at all.
func (a Amount) IsZero() bool { return a.Equal(Amount{}) }

// Equal reports whether two amounts are the same.
func (a Amount) Equal(b Amount) bool {
	return a.CPU == b.CPU && a.Memory == b.Memory && a.Pods == b.Pods && a.Storage == b.Storage && slices.Equal(a.extended, b.extended)
}

// Add returns a + b.
func (a Amount) Add(b Amount) Amount {
	return Amount{a.CPU + b.CPU, a.Memory + b.Memory, a.Pods + b.Pods, a.Storage + b.Storage, merge(a.extended, b.extended, add)}
}

// Sub returns a - b, which may be negative.
func (a Amount) Sub(b Amount) Amount {
	return Amount{a.CPU - b.CPU, a.Memory - b.Memory, a.Pods - b.Pods, a.Storage - b.Storage, merge(a.extended, b.extended, sub)}
}

// Times returns n of a.
func (a Amount) Times(n int) Amount {
	k := int64(n)
	return Amount{a.CPU * k, a.Memory * k, a.Pods * k, a.Storage * k, merge(a.extended, nil, func(x, _ int64) int64 { return x * k })}
}

// Max returns the larger quantity of each resource.
func (a Amount) Max(b Amount) Amount {
	return Amount{max(a.CPU, b.CPU), max(a.Memory, b.Memory), max(a.Pods, b.Pods), max(a.Storage, b.Storage),
		merge(a.extended, b.extended, func(x, y int64) int64 { return max(x, y) })}
}

// Lacks names the first resource that ask needs more of than a has, or "" when ask fits.
func (a *Amount) Lacks(ask *Amount) Name {
	switch {
	case ask.CPU > a.CPU && ask.CPU > 0:
		return CPU
	case ask.Memory > a.Memory && ask.Memory > 0:
		return Memory
	case ask.Pods > a.Pods && ask.Pods > 0:
		return Pods
	case ask.Storage > a.Storage && ask.Storage > 0:
		return Storage
	}
	for _, e := range ask.extended {
		if e.Value > a.Get(e.Name) {
			return e.Name
		}
	}
	return ""
}

// Holds returns how many of each fit in a.
func (a *Amount) Holds(each *Amount) int {
	if a.Lacks(each) != "" {
		return 0
	}
	n := int64(math.MaxInt32)
	for name, value := range each.All() {
		n = min(n, a.Get(name)/value)
	}
	return int(n)
}

// List converts back to Kubernetes quantities.
func (a Amount) List() corev1.ResourceList {
	list := corev1.ResourceList{}
	for name, value := range a.All() {
		list[name] = Quantity(name, value)
	}
	return list
}

// MarshalJSON writes an object of integers: millicores, bytes and counts.
func (a Amount) MarshalJSON() ([]byte, error) {
	var entries Limits
	for name, value := range a.All() {
		entries = append(entries, Entry{name, value})
	}
	return entries.MarshalJSON()
}

// UnmarshalJSON reads what MarshalJSON writes.
func (a *Amount) UnmarshalJSON(text []byte) error {
	var entries Limits
	err := json.Unmarshal(text, &entries)
	*a = Of(entries...)
	return err
}

func add(x, y int64) int64 { return x + y }
func sub(x, y int64) int64 { return x - y }

// merge combines two sorted lists into a new one.
func merge(a, b []Entry, combine func(x, y int64) int64) (out []Entry) {
	for len(a)+len(b) > 0 {
		var e Entry
		switch {
		case len(b) == 0 || len(a) > 0 && cmp.Less(a[0].Name, b[0].Name):
			e, a = Entry{a[0].Name, combine(a[0].Value, 0)}, a[1:]
		case len(a) == 0 || a[0].Name != b[0].Name:
			e, b = Entry{b[0].Name, combine(0, b[0].Value)}, b[1:]
		default:
			e, a, b = Entry{a[0].Name, combine(a[0].Value, b[0].Value)}, a[1:], b[1:]
		}
		if e.Value != 0 {
			out = append(out, e)
		}
	}
	return out
}

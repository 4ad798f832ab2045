package resources

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
)

// Limits bounds some resources and leaves the others free. Unlike in an Amount, a zero counts: it allows none.
type Limits []Entry

// LimitsOf builds limits, sorted by name, from values in each resource's own unit.
func LimitsOf(values map[Name]int64) (l Limits) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		l = append(l, Entry{name, values[name]})
	}
	return l
}

// Get returns the bound on a resource, if there is one.
func (l Limits) Get(name Name) (int64, bool) {
	for _, e := range l {
		if e.Name == name {
			return e.Value, true
		}
	}
	return 0, false
}

// Passed returns the first bound that ask would pass on top of used. A resource that ask does not need never counts.
func (l Limits) Passed(used, ask Amount) (Entry, bool) {
	for _, e := range l {
		if need := ask.Get(e.Name); need > 0 && need > e.Value-used.Get(e.Name) {
			return e, true
		}
	}
	return Entry{}, false
}

// MarshalJSON writes an object of integers: millicores, bytes and counts.
func (l Limits) MarshalJSON() ([]byte, error) {
	text := append(make([]byte, 0, 64), '{')
	for i, e := range l {
		if i > 0 {
			text = append(text, ',')
		}
		name, err := json.Marshal(e.Name)
		if err != nil {
			return nil, err
		}
		text = strconv.AppendInt(append(append(text, name...), ':'), e.Value, 10)
	}
	return append(text, '}'), nil
}

// UnmarshalJSON reads what MarshalJSON writes.
func (l *Limits) UnmarshalJSON(text []byte) error {
	var values map[Name]int64
	err := json.Unmarshal(text, &values)
	*l = LimitsOf(values)
	return err
}

package admission

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"muster.dev/muster/pkg/status"
)

// past is the little that is remembered of what has gone. Each part has a fixed size.
type past struct {
	// drivers tells the leftover executors of a StatefulSet, which no pod owns, from those of a client.
	drivers *recent[appID, struct{}]
	// pods lets a failure that is reported after the pod's removal count against its node and application.
	pods *recent[types.UID, departure]
	apps *recent[appID, *status.Explanation]
}

type departure struct {
	app      appID
	node     string
	placedAt time.Time
}

func newPast() past {
	return past{newRecent[appID, struct{}](4096), newRecent[types.UID, departure](4096), newRecent[appID, *status.Explanation](200)}
}

func (h *past) departed(p *pod) {
	if p.shape != nil && p.Object.DeletionTimestamp == nil {
		h.pods.put(p.uid(), departure{p.app.id, p.place.node.Name, p.placedAt})
	}
}

// recent is a map that forgets its oldest key to make room for a new one.
type recent[K comparable, V any] struct {
	values map[K]V
	ring   []K
	next   int
}

func newRecent[K comparable, V any](size int) *recent[K, V] {
	return &recent[K, V]{values: map[K]V{}, ring: make([]K, size)}
}

func (r *recent[K, V]) has(key K) bool {
	_, ok := r.values[key]
	return ok
}

func (r *recent[K, V]) put(key K, value V) {
	if !r.has(key) {
		delete(r.values, r.ring[r.next])
		r.ring[r.next], r.next = key, (r.next+1)%len(r.ring)
	}
	r.values[key] = value
}

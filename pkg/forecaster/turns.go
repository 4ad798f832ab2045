package forecaster

import "k8s.io/client-go/util/workqueue"

var _ workqueue.Queue[key] = (*turns)(nil)

// turns is a queue in which namespaces take turns, so that one tenant's burst does not delay another's driver.
type turns struct {
	order   []string
	waiting map[string][]key
	length  int
}

func (t *turns) Touch(key) {}

func (t *turns) Len() int { return t.length }

func (t *turns) Push(k key) {
	if t.waiting == nil {
		t.waiting = map[string][]key{}
	}
	if len(t.waiting[k.namespace]) == 0 {
		t.order = append(t.order, k.namespace)
	}
	t.waiting[k.namespace] = append(t.waiting[k.namespace], k)
	t.length++
}

func (t *turns) Pop() key {
	namespace := t.order[0]
	line := t.waiting[namespace]
	t.order = t.order[1:]
	t.length--
	if len(line) == 1 {
		delete(t.waiting, namespace)
	} else {
		t.waiting[namespace], t.order = line[1:], append(t.order, namespace)
	}
	return line[0]
}

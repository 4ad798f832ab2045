// Package ranked is a priority queue whose items can be moved or removed in place.
package ranked

import "container/heap"

// Spot is where an item is in its heap. Embed it: the zero value is in none.
type Spot struct{ index int } // from 1

// Queued reports whether the item is in a heap.
func (s *Spot) Queued() bool { return s.index > 0 }

func (s *Spot) spot() *Spot { return s } //nolint:unused // it is called through Item, which the linter cannot follow

// Item is a pointer to a struct that embeds Spot.
type Item[T any] interface {
	Before(T) bool
	spot() *Spot
}

// Heap keeps the item that goes before all others on top. The zero value is empty.
type Heap[T Item[T]] struct{ items items[T] }

// Len is the number of items.
func (h *Heap[T]) Len() int { return len(h.items) }

// Top is the first item of a heap that is not empty.
func (h *Heap[T]) Top() T { return h.items[0] }

// Items lists the items in no order. The caller must not change the list.
func (h *Heap[T]) Items() []T { return h.items }

// Put adds an item, or moves it after its rank has changed.
func (h *Heap[T]) Put(item T) {
	if s := item.spot(); s.Queued() {
		heap.Fix(&h.items, s.index-1)
	} else {
		heap.Push(&h.items, item)
	}
}

// Remove takes an item out, if it is in.
func (h *Heap[T]) Remove(item T) {
	if s := item.spot(); s.Queued() {
		heap.Remove(&h.items, s.index-1)
	}
}

// Resort restores the order after many ranks have changed.
func (h *Heap[T]) Resort() { heap.Init(&h.items) }

type items[T Item[T]] []T

func (s *items[T]) Len() int           { return len(*s) }
func (s *items[T]) Less(i, j int) bool { return (*s)[i].Before((*s)[j]) }

func (s *items[T]) Swap(i, j int) {
	list := *s
	list[i], list[j] = list[j], list[i]
	list[i].spot().index, list[j].spot().index = i+1, j+1
}

func (s *items[T]) Push(x any) {
	item := x.(T)
	*s = append(*s, item)
	item.spot().index = len(*s)
}

func (s *items[T]) Pop() any {
	var none T
	last := len(*s) - 1
	item := (*s)[last]
	(*s)[last], *s = none, (*s)[:last]
	item.spot().index = 0
	return item
}

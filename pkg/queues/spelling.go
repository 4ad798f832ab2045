package queues

import (
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// closest returns the word that text is a slip for, or "".
func closest(text string, words []string) (best string) {
	if len(text) > maxNameLength {
		return ""
	}
	text = strings.ToLower(text)
	least := min(len(text)/3, 3) + 2
	for _, word := range words {
		distance := levenshtein.ComputeDistance(text, word)
		if strings.HasSuffix(word, "/"+text) {
			distance = 0
		}
		if distance < least && distance <= len(word)/2 {
			best, least = word, distance
		}
	}
	return best
}

// choose is the fix for a word that is none of those allowed.
func choose(text string, words ...string) string {
	if meant := closest(text, words); meant != "" {
		return "did you mean " + meant + "?"
	}
	return "use one of " + strings.Join(words, ", ")
}

// neighbours is how many leaves on each side of a name are compared with it, in each of the two orders.
const neighbours = 12

// speller suggests leaves without looking at them all. A slip leaves the start or the end of a path intact, so the
// intended leaf sorts near it, either forwards or backwards.
type speller struct {
	forwards, backwards []spelled
}

type spelled struct {
	key  string
	leaf *Spec
}

func newSpeller(root *Spec) *speller {
	sp := &speller{}
	for s := range root.Subtree() {
		if s.Leaf {
			sp.forwards = append(sp.forwards, spelled{s.Path, s})
			sp.backwards = append(sp.backwards, spelled{reversed(s.Path), s})
		}
	}
	byKey := func(a, b spelled) int { return strings.Compare(a.key, b.key) }
	slices.SortFunc(sp.forwards, byKey)
	slices.SortFunc(sp.backwards, byKey)
	return sp
}

func reversed(text string) string {
	b := []byte(text)
	slices.Reverse(b)
	return string(b)
}

func around(sorted []spelled, key string) []spelled {
	at, _ := slices.BinarySearchFunc(sorted, key, func(s spelled, key string) int { return strings.Compare(s.key, key) })
	return sorted[max(at-neighbours, 0):min(at+neighbours, len(sorted))]
}

// nearest returns the leaf most like path among those that id may use, or "".
func (sp *speller) nearest(path string, id Identity) (best string) {
	const longest = 256 // bounds the cost of a comparison
	tail := func(text string) string { return text[max(len(text)-longest, 0):] }
	least, rest := 0, strings.TrimPrefix(path, rootName)
	for _, near := range [][]spelled{around(sp.forwards, path), around(sp.backwards, reversed(path))} {
		for _, candidate := range near {
			leaf, distance := candidate.leaf, 0
			// A path that only leaves out the upper levels beats any misspelling.
			if !strings.HasSuffix(leaf.Path, rest) {
				distance = levenshtein.ComputeDistance(tail(path), tail(leaf.Path))
			}
			if (best == "" || distance < least) && leaf.Allows(id) {
				best, least = leaf.Path, distance
			}
		}
	}
	return best
}

// firstUnder returns a leaf under the parent at path that id may use, or "".
func (sp *speller) firstUnder(path string, id Identity) string {
	for _, candidate := range around(sp.forwards, path+".") {
		if strings.HasPrefix(candidate.key, path+".") && candidate.leaf.Allows(id) {
			return candidate.key
		}
	}
	return ""
}

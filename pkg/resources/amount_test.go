package resources

import (
	"encoding/json"
	"math/rand/v2"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestArithmeticAgreesWithEachResourceAlone(t *testing.T) {
	random, names := rand.New(rand.NewPCG(1, 0)), []Name{CPU, Memory, Pods, Storage, "nvidia.com/gpu", "a.example/x", "z.example/y"}
	draw := func() (a Amount) {
		for range 5 {
			a = a.Add(Of(Entry{names[random.IntN(len(names))], random.Int64N(6)}))
		}
		return a
	}
	for range 2000 {
		a, b := draw(), draw()
		fits := true
		for _, name := range names {
			x, y := a.Get(name), b.Get(name)
			if a.Add(b).Get(name) != x+y || a.Sub(b).Get(name) != x-y || a.Max(b).Get(name) != max(x, y) || a.Times(3).Get(name) != 3*x {
				t.Fatalf("%s of %v and %v", name, a.List(), b.List())
			}
			fits = fits && y <= x
		}
		var back Amount
		text, _ := json.Marshal(a)
		if err := json.Unmarshal(text, &back); err != nil || !back.Equal(a) || !a.Add(b).Sub(b).Equal(a) {
			t.Fatalf("%s came back as %v: %v", text, back.List(), err)
		}
		if fits != (a.Lacks(&b) == "") || fits != (a.Holds(&b) > 0) {
			t.Fatalf("whether %v fits %v", b.List(), a.List())
		}
	}
}

func TestAHugeQuantityDoesNotWrapAround(t *testing.T) {
	a := FromList(corev1.ResourceList{CPU: resource.MustParse("9E"), Memory: resource.MustParse("1e30")})
	if a.CPU != ceiling || a.Memory != ceiling {
		t.Fatalf("got %d and %d", a.CPU, a.Memory)
	}
}

func TestWords(t *testing.T) {
	a := Of(Entry{CPU, 1500}, Entry{Memory, 4915 << 20}, Entry{Pods, 1}, Entry{Storage, 2e9}, Entry{"nvidia.com/gpu", 2})
	if got, want := a.String(), "1.5 cores, 4915Mi of memory, 2G of ephemeral-storage, 2 nvidia.com/gpu"; got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

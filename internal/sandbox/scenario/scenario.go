// Package scenario plays stories that are written in YAML against any scheduler, and measures it from outside.
// The scenarios are in test/referee/scenarios.
package scenario

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"muster.dev/muster/internal/sandbox/world"
)

// Scenario is one file.
type Scenario struct {
	// Name is the file's, without its extension.
	Name       string `yaml:"-"`
	About      string
	NoKubelet  bool          `yaml:"noKubelet"`
	PodStartup time.Duration `yaml:"podStartup"`
	// Dialects are those that the benchmark plays unless it is told others, and Targets are its rows.
	Dialects []string
	Targets  []Target
	Steps    []Step
}

// Step has exactly one field set.
type Step struct {
	Nodes        *world.Nodes
	StorageClass string `yaml:"storageClass"`
	Queues       *string
	// Limits gives the cores that each queue's bound pods may never pass.
	Limits map[string]int
	// Scheduler is start, kill or restart. The last two send SIGKILL.
	Scheduler string
	Submit    *world.App
	Scale     *struct {
		Apps      string
		Executors int
	}
	// Finish and Cancel are globs of applications, RemoveNode of nodes and Delete of pods.
	Finish, Cancel, Delete string
	RemoveNode             string `yaml:"removeNode"`
	Foreign                *world.Pod
	Await, Hold            *Expectation
	Sleep                  time.Duration
	// Measure starts the clock and the counters.
	Measure bool
}

// Expectation is about the applications that match a glob.
type Expectation struct {
	Apps string
	For  time.Duration
	// That compares tallies with N, ">=N" or "<=N".
	That map[world.Tally]string
	// Says is a regular expression that an event or a condition of one of the pods must match.
	Says string
}

// Load reads one scenario from each file, and from each .yaml file of each folder.
func Load(paths ...string) (all []*Scenario, err error) {
	for _, path := range paths {
		files := []string{path}
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			if files, err = filepath.Glob(filepath.Join(path, "*.yaml")); err != nil || len(files) == 0 {
				return nil, fmt.Errorf("%s holds no .yaml file", path)
			}
		}
		for _, file := range files {
			text, err := os.ReadFile(file)
			if err != nil {
				return nil, err
			}
			s, err := parse(text)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", file, err)
			}
			s.Name = strings.TrimSuffix(filepath.Base(file), filepath.Ext(file))
			all = append(all, s)
		}
	}
	return all, nil
}

func parse(text []byte) (*Scenario, error) {
	s, decoder := &Scenario{}, yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(s); err != nil {
		return nil, err
	}
	if len(s.Steps) == 0 {
		return nil, errors.New("there are no steps")
	}
	for i, step := range s.Steps {
		if err := step.check(); err != nil {
			return nil, fmt.Errorf("step %d: %w", i+1, err)
		}
	}
	for _, target := range s.Targets {
		if !slices.Contains(figureNames, target.Figure) {
			return nil, fmt.Errorf("unknown figure %q: use one of %v", target.Figure, figureNames)
		}
	}
	return s, nil
}

func (s Step) check() error {
	set := 0
	for _, value := range reflect.ValueOf(s).Fields() {
		if !value.IsZero() {
			set++
		}
	}
	if set != 1 {
		return fmt.Errorf("a step does one thing, and this does %d", set)
	}
	if !slices.Contains([]string{"", "start", "kill", "restart"}, s.Scheduler) {
		return fmt.Errorf("scheduler is %q, want start, kill or restart", s.Scheduler)
	}
	if s.Hold != nil && s.Hold.For == 0 {
		return errors.New("hold needs a time, such as for: 2s")
	}
	if e := cmp.Or(s.Await, s.Hold); e != nil {
		_, err := e.conditions()
		return err
	}
	return nil
}

func (e *Expectation) conditions() (all []world.Condition, err error) {
	for _, tally := range slices.Sorted(maps.Keys(e.That)) {
		if !tally.Known() {
			return nil, fmt.Errorf("unknown tally %q", tally)
		}
		text, compare := e.That[tally], tally.Is
		if rest, ok := strings.CutPrefix(text, ">="); ok {
			text, compare = rest, tally.AtLeast
		} else if rest, ok := strings.CutPrefix(text, "<="); ok {
			text, compare = rest, tally.AtMost
		}
		n, err := strconv.Atoi(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("%s is %q, want N, >=N or <=N", tally, e.That[tally])
		}
		all = append(all, compare(n))
	}
	if e.Says != "" {
		if _, err := regexp.Compile(e.Says); err != nil {
			return nil, err
		}
		all = append(all, world.Says(e.Says))
	}
	return all, nil
}

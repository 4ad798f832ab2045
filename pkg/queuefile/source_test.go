package queuefile

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"muster.dev/muster/internal/sandbox/sandboxtest"
	"muster.dev/muster/pkg/queues"
)

const (
	fileA     = "queues: [{name: default}, {name: a}]"
	fileB     = "queues: [{name: default}, {name: b}]"
	broken    = "queues:\n- name: a\n  maxApplications: 1\n"
	stateName = DefaultName + stateSuffix
)

// role is the package comment's list of verbs. Every story runs with no more than this.
const role = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: queuefile}
rules:
- {apiGroups: [""], resources: [configmaps], verbs: [list, watch], resourceNames: [muster-queues, muster-queues-state, yunikorn-defaults, yunikorn-configs]}
- {apiGroups: [""], resources: [configmaps], verbs: [create, patch], resourceNames: [muster-queues-state]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: queuefile}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: queuefile}
subjects: [{kind: ServiceAccount, namespace: muster-system, name: queuefile}]
`

// site is one namespace with its operator and its scheduler.
type site struct {
	*testing.T
	cluster   *sandboxtest.Cluster
	client    kubernetes.Interface
	namespace string
	yunikorn  bool
	writes    atomic.Int32

	source *Source
	blob   []byte
	stop   func()

	mu     sync.Mutex
	update Update
	events []string
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) put(name string, data map[string]string, binary map[string][]byte) {
	s.Helper()
	configMaps := s.cluster.Client.CoreV1().ConfigMaps(s.cluster.Namespace(s.namespace))
	cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data, BinaryData: binary}
	if _, err := configMaps.Update(s.Context(), cm, metav1.UpdateOptions{}); err != nil {
		_, err = configMaps.Create(s.Context(), cm, metav1.CreateOptions{})
		s.must(err)
	}
}

func (s *site) edit(text string) { s.put(DefaultName, map[string]string{Key: text}, nil) }

func (s *site) remove(name string) {
	s.Helper()
	s.must(s.cluster.Client.CoreV1().ConfigMaps(s.namespace).Delete(s.Context(), name, metav1.DeleteOptions{}))
}

// restart stops the scheduler, if there is one, and starts another.
func (s *site) restart() {
	s.Helper()
	s.stop()
	s.source = New(s.client, Options{Namespace: s.namespace, YuniKorn: s.yunikorn, Event: func(object runtime.Object, kind, reason, message string) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.events = append(s.events, strings.Join([]string{object.(*corev1.ObjectReference).Name, kind, reason, message}, " "))
	}})
	ctx, cancel := context.WithCancel(s.Context())
	before := s.writes.Load()
	update, blob, err := s.source.Load(ctx)
	s.must(err)
	if s.update, s.blob = update, blob; s.writes.Load() != before {
		s.Error("Load wrote")
	}
	var running sync.WaitGroup
	running.Go(func() {
		s.source.Run(ctx, func(u Update) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.update = u
		})
	})
	s.stop = func() { cancel(); running.Wait() }
}

func (s *site) await(what string, done func() bool) {
	s.Helper()
	err := wait.PollUntilContextTimeout(s.Context(), 5*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		return done(), nil
	})
	if err != nil {
		s.stop()
		s.Fatalf("never saw %s: status %+v, events %q", what, s.update.Status, s.events)
	}
}

// expect waits for a queue to be in force ("default" for no file, "none" for no Config), and for an error or none.
func (s *site) expect(queue, fault string) Update {
	s.Helper()
	var u Update
	s.await(queue+" with error "+fault, func() bool {
		u = s.update
		errs := strings.Join(u.Status.Errors, "\n")
		if !strings.Contains(errs, fault) || fault == "" && errs != "" || (u.Config == nil) != (queue == "none") {
			return false
		}
		return u.Config == nil || u.Config.Builtin() == (queue == "default") && (u.Config.Builtin() || u.Config.Find("root."+queue) != nil)
	})
	return u
}

func (s *site) expectEvents(want ...string) {
	s.Helper()
	s.await("the events", func() bool { return len(s.events) >= len(want) })
	s.stop()
	for i, got := range s.events {
		if i >= len(want) || !strings.Contains(got, want[i]) {
			s.Fatalf("got events %q, want %q", s.events, want)
		}
	}
}

func (s *site) expectSaved(text string) {
	s.Helper()
	s.await("the file saved", func() bool {
		cm, _ := s.source.read(s.Context(), stateName)
		saved, _ := decodeState(cm)
		return saved.text == text
	})
}

var stories = map[string]func(*site){
	"no file and no namespace": func(s *site) {
		s.restart()
		s.expect("default", "")
		s.expectEvents()
		if s.writes.Load() != 0 {
			s.Error("wrote with nothing to save")
		}
	},
	"the last good file survives": func(s *site) {
		s.restart()
		s.edit(fileA)
		good := s.expect("a", "")
		s.edit(broken)
		if u := s.expect("a", "line 3"); u.Config != good.Config || u.Status.Accepted != 1 || u.Status.Refused != 1 || u.Status.Text != fileA {
			s.Errorf("after a broken edit: %+v", u)
		}
		s.restart()
		if u := s.expect("a", "line 3"); u.Status.Applied != good.Status.Applied || u.Status.Refused != 0 {
			s.Errorf("after a restart: %+v", u)
		}
		s.put(DefaultName, map[string]string{"queues.yml": fileB}, nil)
		s.expect("a", "only queues.yml")
		s.remove(DefaultName)
		s.expect("a", "does not exist")
		s.restart()
		s.expect("a", "does not exist")
		s.edit(fileB)
		s.expect("b", "")
		s.edit("")
		s.expect("default", "")
		s.expectEvents("muster-queues Normal QueuesApplied", "stays in force: line 3: unknown key", "Warning QueuesRefused",
			"does not exist", "QueuesApplied", "is empty")
	},
	"a broken first file admits nothing": func(s *site) {
		s.edit(broken)
		s.restart()
		s.expect("none", "line 3")
		s.restart()
		s.expect("none", "line 3")
		s.remove(DefaultName)
		s.expect("default", "")
		s.expectEvents("nothing new is admitted")
	},
	"nothing is written while nothing changes": func(s *site) {
		s.edit(fileA)
		s.restart()
		s.source.Save([]byte(`{"holds":1}`))
		s.stop()
		before := s.writes.Load()
		s.restart()
		s.source.Save(s.blob)
		s.put(DefaultName, map[string]string{Key: fileA, "comment": "new"}, nil)
		s.restart()
		s.expectEvents("QueuesApplied")
		if string(s.blob) != `{"holds":1}` || s.writes.Load() != before {
			s.Errorf("got blob %q and %d more writes", s.blob, s.writes.Load()-before)
		}
	},
	"a failed write is retried": func(s *site) {
		s.restart()
		s.source.Save([]byte("[]"))
		s.await("a write into the missing namespace", func() bool { return s.writes.Load() > 0 })
		s.cluster.Namespace(s.namespace)
		s.await("the blob saved", func() bool {
			cm, _ := s.source.read(s.Context(), stateName)
			return cm != nil && cm.BinaryData[keyBlob] != nil
		})
	},
	"a deleted state is written again": func(s *site) {
		s.edit(fileA)
		s.restart()
		s.expectSaved(fileA)
		s.remove(stateName)
		s.expectSaved(fileA)
	},
	"a newer state is left alone": func(s *site) {
		s.put(stateName, map[string]string{keyVersion: "2"}, nil)
		s.restart()
		s.expect("none", `version "2"`)
		s.edit(fileA)
		if u := s.expect("a", ""); len(u.Status.Warnings) != 1 {
			s.Errorf("got warnings %q", u.Status.Warnings)
		}
		s.restart()
		if s.writes.Load() != 0 {
			s.Error("the state was overwritten")
		}
		s.remove(stateName)
		s.expectSaved(fileA)
		s.await("the warning gone", func() bool { return len(s.update.Status.Warnings) == 0 })
	},
	"a damaged state lifts no limits": func(s *site) {
		s.put(stateName, map[string]string{keyVersion: "1", keyOrigin: DefaultName}, map[string][]byte{keyFile: []byte("junk")})
		s.restart()
		s.restart()
		s.expect("none", "damaged")
		s.edit(fileA)
		s.expectSaved(fileA)
		s.expect("a", "")
	},
	"the largest file is saved": func(s *site) {
		random, text := rand.New(rand.NewPCG(1, 2)), []byte(fileA+"\n#")
		for len(text) < queues.MaxFileSize-len(Key) {
			text = append(text, byte(' '+random.IntN(95)))
		}
		s.edit(string(text))
		s.restart()
		s.source.Save([]byte("[1]"))
		s.expectSaved(string(text))
		s.remove(DefaultName)
		s.restart()
		if s.expect("a", "does not exist"); string(s.blob) != "[1]" {
			s.Errorf("got blob %q", s.blob)
		}
	},
	"format 1 opens": func(s *site) {
		var sample corev1.ConfigMap
		text, err := os.ReadFile("testdata/state-v1.yaml")
		s.must(err)
		s.must(yaml.UnmarshalStrict(text, &sample))
		s.put(sample.Name, sample.Data, sample.BinaryData)
		s.restart()
		if u := s.expect("etl", "does not exist"); u.Status.Applied != time.Date(2026, 3, 1, 9, 30, 0, 0, time.UTC) || string(s.blob) != `{"version":1}` {
			s.Errorf("got %+v and blob %q", u.Status, s.blob)
		}
	},
	"YuniKorn's ConfigMaps": func(s *site) {
		s.put(YuniKornDefaults, map[string]string{Key: fileA}, nil)
		s.restart()
		s.expect("default", "")
		s.yunikorn = true
		s.restart()
		s.expect("a", "")
		s.put(YuniKornConfigs, map[string]string{"service.policyGroup": "mine", "mine.yaml": fileA}, map[string][]byte{"mine.yaml.GZ": gzipped(fileB)})
		s.expect("b", "")
		s.put(YuniKornConfigs, nil, map[string][]byte{"queues.yaml.gz": gzipped(strings.Repeat(" ", 2<<20))})
		s.expect("b", "more than 1 MiB")
		s.edit(fileA)
		if u := s.expect("a", ""); u.Status.Origin != DefaultName {
			s.Errorf("the origin is %s", u.Status.Origin)
		}
		s.expectEvents("yunikorn-defaults Normal", "yunikorn-configs Normal", "yunikorn-configs Warning", "muster-queues Normal")
	},
}

func TestSource(t *testing.T) {
	cluster := sandboxtest.Start(t)
	cluster.Apply(role)
	account, count := cluster.As("muster-system", "queuefile"), 0
	for name, story := range stories {
		t.Run(name, func(t *testing.T) {
			count++
			s := &site{T: t, cluster: cluster, namespace: fmt.Sprint("site-", count), stop: func() {}}
			config := rest.CopyConfig(account)
			config.QPS = -1
			config.Wrap(func(next http.RoundTripper) http.RoundTripper {
				return roundTripper(func(r *http.Request) (*http.Response, error) {
					if r.Method != http.MethodGet {
						defer s.writes.Add(1)
					}
					return next.RoundTrip(r)
				})
			})
			s.client = kubernetes.NewForConfigOrDie(config)
			defer func() { s.stop() }()
			story(s)
		})
	}
}

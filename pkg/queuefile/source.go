// Package queuefile keeps the scheduler supplied with a good queue file. It watches the operator's ConfigMap, which it
// never writes, and saves what must survive a restart in a second one, NAME-state.
//
// It needs these verbs on ConfigMaps in its own namespace, and each may be confined with resourceNames:
//
//	list, watch    NAME and NAME-state; with Options.YuniKorn, yunikorn-defaults and yunikorn-configs too
//	create, patch  NAME-state
package queuefile

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"muster.dev/muster/pkg/queues"
	"muster.dev/muster/pkg/status"
)

const (
	requestTimeout = 15 * time.Second
	// flushTimeout keeps a last write from holding up the handover of the lease.
	flushTimeout = time.Second
	// saveInterval is the least time between two writes.
	saveInterval = 200 * time.Millisecond
)

var (
	readBackoff = wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: math.MaxInt, Cap: 2 * time.Second}
	saveBackoff = wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: math.MaxInt, Cap: time.Minute}
)

// Options say where the queue file is.
type Options struct {
	Namespace string
	// Name is the operator's ConfigMap; the default is DefaultName.
	Name string
	// YuniKorn reads YuniKorn's two ConfigMaps for as long as Name does not exist.
	YuniKorn bool
	// Event records the outcome of an edit. It must not block, and only Run calls it.
	Event func(object runtime.Object, eventType, reason, message string)
}

// Update is the configuration in force after an edit.
type Update struct {
	// Config is nil when the file is broken and no good one is saved. A refused edit leaves the same pointer.
	Config *queues.Config
	Status status.QueueFile
	// ConfigMap is where the edit was made, for events about the file.
	ConfigMap corev1.ObjectReference
}

// Source follows the queue file. A leader calls Load and then Run, and Save at any time after Load.
type Source struct {
	client     kubernetes.Interface
	configMaps corev1client.ConfigMapInterface
	options    Options

	// Load, and then one goroutine of Run, own these.
	keeper keeper
	last   edit
	loaded verdict

	edited, unsaved signal

	mu            sync.Mutex
	state, stored state
}

// New starts nothing.
func New(client kubernetes.Interface, options Options) *Source {
	options.Name = cmp.Or(options.Name, DefaultName)
	return &Source{client: client, configMaps: client.CoreV1().ConfigMaps(options.Namespace), options: options,
		edited: make(signal, 1), unsaved: make(signal, 1)}
}

// Load returns the configuration in force and what Save was last given, which is nil if nothing was saved. It writes
// nothing, and retries until it can read or ctx ends. Call it after winning the lease: the last leader may have saved more.
func (s *Source) Load(ctx context.Context) (Update, []byte, error) {
	var saved state
	err := retry(ctx, readBackoff, func(ctx context.Context) (err error) {
		if saved, err = s.restore(ctx); err == nil {
			s.last, err = s.look(ctx)
		}
		return err
	})
	if err != nil {
		return Update{}, nil, err
	}
	s.mu.Lock()
	s.state, s.stored = saved, saved
	s.mu.Unlock()
	s.loaded = s.judge(s.last)
	if saved.blob == "" {
		return s.loaded.Update, nil, nil
	}
	return s.loaded.Update, []byte(saved.blob), nil
}

func (s *Source) restore(ctx context.Context) (state, error) {
	name := s.options.Name + stateSuffix
	cm, err := s.read(ctx, name)
	if err != nil {
		return state{}, err
	}
	saved, unreadable := decodeState(cm)
	s.keeper.restore(saved, name, unreadable)
	return saved, nil
}

// Run calls apply after each edit made since Load, and keeps the state ConfigMap up to date, until ctx ends.
func (s *Source) Run(ctx context.Context, apply func(Update)) {
	var group sync.WaitGroup
	names := []string{s.options.Name}
	if s.options.YuniKorn {
		names = append(names, YuniKornDefaults, YuniKornConfigs)
	}
	edited := func(any) { s.edited.raise() }
	for _, name := range names {
		group.Go(func() {
			s.watch(ctx, name, cache.ResourceEventHandlerFuncs{AddFunc: edited, DeleteFunc: edited, UpdateFunc: func(_, cm any) { edited(cm) }})
		})
	}
	// Only a deletion is mended. Undoing any change would set two schedulers that share a namespace writing in turns.
	group.Go(func() {
		s.watch(ctx, s.options.Name+stateSuffix, cache.ResourceEventHandlerFuncs{DeleteFunc: func(any) {
			s.edited.raise()
			s.unsaved.raise()
		}})
	})
	group.Go(func() { s.unsaved.serve(ctx, saveBackoff, saveInterval, s.store) })

	s.report(ctx, s.loaded)
	s.edited.serve(ctx, readBackoff, 0, func(ctx context.Context) error { return s.follow(ctx, apply) })
	group.Wait()
	s.flush(ctx)
}

// follow judges the ConfigMaps as they are now. It asks the server, since a watch that has just begun may lag behind Load.
func (s *Source) follow(ctx context.Context, apply func(Update)) error {
	e, err := s.look(ctx)
	if err != nil {
		return err
	}
	recovered := false
	if s.keeper.lost != "" {
		cm, err := s.read(ctx, s.options.Name+stateSuffix)
		if err != nil {
			return err
		}
		saved, unreadable := decodeState(cm)
		if recovered = unreadable == nil && (saved.origin == "" || s.keeper.good != nil); recovered {
			s.keeper.lost = ""
		}
	}
	if e != s.last || recovered {
		s.last = e
		v := s.judge(e)
		apply(v.Update)
		s.report(ctx, v)
	}
	return nil
}

func (s *Source) judge(e edit) verdict {
	s.mu.Lock()
	before := s.state
	s.mu.Unlock()
	after, v := s.keeper.judge(e, before, time.Now()) // without the lock, so that Save never waits for a parse
	s.change(func(now *state) {
		after.blob = now.blob
		*now = after
	})
	return v
}

func (s *Source) report(ctx context.Context, v verdict) {
	if v.reason == "" {
		return
	}
	klog.FromContext(ctx).Info("Judged the queue file", "configMap", v.ConfigMap.Name, "outcome", v.message)
	if s.options.Event != nil {
		s.options.Event(&v.ConfigMap, v.eventType, v.reason, v.message)
	}
}

// Save has blob stored beside the last good file, soon. It never blocks, and a later call replaces an earlier one.
func (s *Source) Save(blob []byte) {
	s.change(func(now *state) { now.blob = string(blob) })
}

func (s *Source) change(do func(*state)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.state
	if do(&s.state); s.state != before {
		s.unsaved.raise()
	}
}

func (s *Source) flush(ctx context.Context) {
	s.mu.Lock()
	clean := s.state == s.stored
	s.mu.Unlock()
	if clean {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
	defer cancel()
	if err := s.store(ctx); err != nil {
		klog.FromContext(ctx).Error(err, "Stopping with unsaved state")
	}
}

func named(name string, options metav1.ListOptions) metav1.ListOptions {
	options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()
	return options
}

// read returns nil for a ConfigMap that does not exist. It lists by name, a verb that watching needs anyway.
func (s *Source) read(ctx context.Context, name string) (*corev1.ConfigMap, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	list, err := s.configMaps.List(ctx, named(name, metav1.ListOptions{}))
	if err != nil {
		return nil, fmt.Errorf("reading ConfigMap %s/%s: %w", s.options.Namespace, name, err)
	}
	for i := range list.Items {
		if list.Items[i].Name == name {
			return &list.Items[i], nil
		}
	}
	return nil, nil
}

func (s *Source) watch(ctx context.Context, name string, handler cache.ResourceEventHandler) {
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &corev1.ConfigMap{},
		Handler:    handler,
		ListerWatcher: cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				return s.configMaps.List(ctx, named(name, options))
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				// A ConfigMap that went away before this watch began gives it no event.
				defer s.edited.raise()
				defer s.unsaved.raise()
				return s.configMaps.Watch(ctx, named(name, options))
			},
		}, s.client),
	})
	informer.RunWithContext(ctx)
}

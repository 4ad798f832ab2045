package queuefile

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/klog/v2"

	"muster.dev/muster/pkg/queues"
)

// The state ConfigMap, format 1. Every key but the version may be absent. Times are RFC 3339.
const (
	stateSuffix  = "-state"
	stateVersion = "1"

	keyVersion = "version"
	keyOrigin  = "origin"            // the ConfigMap that the last good file came from
	keyApplied = "applied"           // when that file was first applied
	keyEdit    = "edit"              // a digest of the last edit that was judged, so that its event is not repeated
	keyEdited  = "edited"            // when it was judged
	keyFile    = "last-good.yaml.gz" // in binaryData
	keyBlob    = "scheduler.json.gz" // in binaryData: what Save was given

	fieldManager = "muster-scheduler"
	maxBlob      = 32 << 20
	// maxPacked is what the archives may take of a ConfigMap's 1 MiB.
	maxPacked = corev1.MaxSecretSize - 1024
)

var errUnknownFormat = errors.New("its format is not one that this release knows")

// state is what no pod shows and a restart must not lose. The zero state is nothing saved.
type state struct {
	// origin is empty when there is no good file.
	text, origin string
	applied      time.Time
	edit         string
	edited       time.Time
	blob         string
}

// stamp is a time as it is stored, so that states compare with ==.
func stamp(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }

func decodeState(cm *corev1.ConfigMap) (s state, err error) {
	if cm == nil || len(cm.Data)+len(cm.BinaryData) == 0 {
		return state{}, nil
	}
	if version := cm.Data[keyVersion]; version != stateVersion {
		return state{}, fmt.Errorf("%w (version %.20q)", errUnknownFormat, version)
	}
	moment := func(key string) time.Time {
		t, _ := time.Parse(time.RFC3339, cm.Data[key]) // only ever shown, so a bad one is as good as none
		return stamp(t)
	}
	unpack := func(key string, most int64) string {
		text, e := gunzip(cm.BinaryData[key], most)
		if e != nil {
			err = fmt.Errorf("%s is damaged: %w", key, e)
		}
		return string(text)
	}
	s = state{origin: cm.Data[keyOrigin], applied: moment(keyApplied), edit: cm.Data[keyEdit], edited: moment(keyEdited)}
	if s.origin != "" {
		s.text = unpack(keyFile, queues.MaxFileSize)
	}
	if cm.BinaryData[keyBlob] != nil {
		s.blob = unpack(keyBlob, maxBlob)
	}
	if err != nil {
		return state{}, err
	}
	return s, nil
}

// encode leaves out a blob that does not fit, since the last good file matters more.
func (s state) encode() (data map[string]string, archives map[string][]byte, whole bool) {
	data, archives = map[string]string{keyVersion: stateVersion}, map[string][]byte{}
	if s.origin != "" {
		data[keyOrigin], data[keyApplied], archives[keyFile] = s.origin, s.applied.Format(time.RFC3339), gzipped(s.text)
	}
	if s.edit != "" {
		data[keyEdit], data[keyEdited] = s.edit, s.edited.Format(time.RFC3339)
	}
	if s.blob != "" {
		packed := gzipped(s.blob)
		if len(s.blob) > maxBlob || len(packed)+len(archives[keyFile]) > maxPacked {
			return data, archives, false
		}
		archives[keyBlob] = packed
	}
	return data, archives, true
}

// store brings the state ConfigMap up to date, and writes nothing if it already is.
func (s *Source) store(ctx context.Context) error {
	s.mu.Lock()
	want := s.state
	s.mu.Unlock()

	name := s.options.Name + stateSuffix
	current, err := s.read(ctx, name)
	if err != nil {
		return err
	}
	have, err := decodeState(current)
	switch {
	case errors.Is(err, errUnknownFormat):
		klog.FromContext(ctx).Error(err, "Not saving state: upgrade Muster or delete the ConfigMap", "configMap", name)
	case err != nil && want.origin == "":
		// A damaged state still shows that there was a file. Replacing it with none would lift every limit at the next start.
	case have != want:
		if err := s.write(ctx, name, current, want); err != nil {
			return fmt.Errorf("saving ConfigMap %s/%s: %w", s.options.Namespace, name, err)
		}
		if have.text != want.text {
			s.edited.raise() // ends any warning about what was saved before
		}
	}
	s.mu.Lock()
	s.stored = want
	s.mu.Unlock()
	return nil
}

// write uses server-side apply, the one way to create an object that RBAC can confine to a name.
func (s *Source) write(ctx context.Context, name string, current *corev1.ConfigMap, want state) error {
	data, archives, whole := want.encode()
	if !whole {
		klog.FromContext(ctx).Error(nil, "Draining queues and holds do not fit beside the queue file, and will not survive a restart", "configMap", name)
	}
	cm := corev1apply.ConfigMap(name, s.options.Namespace).WithData(data).WithBinaryData(archives).
		WithLabels(map[string]string{"app.kubernetes.io/managed-by": fieldManager})
	if current != nil {
		cm.WithResourceVersion(current.ResourceVersion)
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := s.configMaps.Apply(ctx, cm, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
	return err
}

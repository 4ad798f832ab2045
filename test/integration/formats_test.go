package integration

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster.dev/muster/internal/sandbox"
	"muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/admission"
	"muster.dev/muster/pkg/gang"
)

// formatSample reads what a release has stored. Every later release must open it, so samples are added and never edited.
// Their holds are dated 2100, so as not to lapse.
func formatSample(t *testing.T, name string) []byte {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", "formats", name))
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestFormatsLoseNoField(t *testing.T) {
	t.Parallel()
	for name, value := range map[string]any{"admission-v1.json": &gang.Record{}, "state-v1/scheduler.json": &admission.Saved{}} {
		decoder := json.NewDecoder(bytes.NewReader(formatSample(t, name)))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(value); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestFormatsAreOpened(t *testing.T) {
	newTrials(t).run("version 1", func(c *trial) {
		state := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "muster-queues-state"}, BinaryData: map[string][]byte{},
			Data: pairs("version", "1", "origin", "muster-queues", "applied", "2100-01-01T00:00:00Z")}
		for _, name := range []string{"last-good.yaml", "scheduler.json"} {
			var archive bytes.Buffer
			writer := gzip.NewWriter(&archive)
			_, err := writer.Write(formatSample(c.t, "state-v1/"+name))
			c.must(errors.Join(err, writer.Close()))
			state.BinaryData[name+".gz"] = archive.Bytes()
		}
		_, err := c.Client.CoreV1().ConfigMaps(sandbox.SystemNamespace).Create(c.t.Context(), state, metav1.CreateOptions{})
		c.must(err)
		c.AddNodes(world.Nodes{CPU: "5"})
		driver := c.stopAfter(0)
		c.Submit(world.App{Name: "etl", Executors: 2, EditExecutor: driver.edit, EditDriver: func(pod *corev1.Pod) {
			pod.Spec.NodeName, pod.Annotations[gang.AnnotationRecord] = "node-0", string(formatSample(c.t, "admission-v1.json"))
		}})

		c.start()
		c.awaitCores("root.retired", 1, 2)
		c.awaitCores("root.streaming", 0, 2)
		retired := c.queue("root.retired")
		if most, _ := retired.Max.Get("cpu"); retired.State != "Draining" || most != 4000 || retired.MaxApplications != 3 {
			c.t.Errorf("root.retired is %+v, want it draining with its limits", retired)
		}
		c.Submit(world.App{Name: "clicks", Queue: "root.streaming", Executors: 1})
		driver.resume()
		c.Await("*", world.Completed.Is(2))
	})
}

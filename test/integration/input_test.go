package integration

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/gang"
	"muster.dev/muster/pkg/reason"
)

// The secret repeats its mark, so that a part of it, or one row of a hex dump, gives it away.
const (
	secretMark   = "hushhush"
	tenantSecret = secretMark + secretMark + secretMark + secretMark
)

// rewrite is an edit of one of the driver's files.
func rewrite(key string, change func(string) string) func(*corev1.ConfigMap) {
	return func(configMap *corev1.ConfigMap) {
		if text, ok := configMap.Data[key]; ok {
			configMap.Data[key] = change(text)
		}
	}
}

// withProperties is a gang of two whose spark.properties has the secret, and ends in more lines.
func withProperties(lines string) world.App {
	return world.App{Executors: 1, EditConfigMap: rewrite("spark.properties", func(text string) string {
		return text + "spark.hadoop.fs.s3a.secret.key=" + tenantSecret + "\n" + lines + "\n"
	})}
}

func withTemplate(text string) world.App {
	return world.App{Executors: 1, Template: func(*corev1.Pod) {}, EditConfigMap: rewrite("podspec-configmap-key", func(string) string { return text })}
}

func yamlBomb() string {
	text := "a0: &a0 [" + tenantSecret + "]\n"
	for i := 1; i < 12; i++ {
		text += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	return text
}

func TestInputIsRefused(t *testing.T) {
	s := newTrials(t)
	s.run("each on its own pod, with no secret shown", func(c *trial) {
		c.AddNodes(world.Nodes{})
		c.start("-v=6")
		cases := map[string]struct {
			app   world.App
			names string
		}{
			"billion":         {withProperties("spark.executor.instances=1000000000"), "spark.executor.instances"},
			"billion-dynamic": {withProperties("spark.dynamicAllocation.enabled=true\nspark.dynamicAllocation.minExecutors=1000000000"), "more than 50000 members"},
			"billion-pinned":  {world.App{Annotations: pairs(gang.AnnotationMinExecutors, "1000000000")}, "min-executors"},
			"billion-grouped": {world.App{Annotations: pairs(gang.AnnotationGroups, `[{"name":"executor","minMember":1000000000,"minResource":{"cpu":"1"}}]`)}, "groups"},
			"overflow-heap":   {withProperties("spark.executor.memory=9223372036854775807t"), "spark.executor.memory"},
			"overflow-factor": {withProperties("spark.executor.memoryOverheadFactor=1e300"), "memoryOverheadFactor|requests"},
			"overflow-cores":  {withProperties("spark.kubernetes.executor.request.cores=1e999999999"), "request.cores"},
			"overflow-driver": {world.App{EditDriver: world.Sidecar("1", "7Ei")}, "request"},
			"mebibyte":        {withProperties("spark.padding=" + strings.Repeat("x", 1<<20-4096)), "spark.properties"},
			"bomb":            {withTemplate(yamlBomb()), "template"},
			"deep":            {withTemplate(strings.Repeat("[", 100_000)), "template"},
			"mistyped":        {withTemplate("spec: {containers: " + tenantSecret + "}"), "template"},
			"variable":        {withProperties("spark.executor.instances=${env:" + tenantSecret + "}"), "spark.executor.instances"},
			"misplaced":       {withProperties("spark.executor.memory=" + tenantSecret), "spark.executor.memory"},
		}
		for name, bad := range cases {
			bad.app.Name, bad.app.Namespace = name, "careless"
			c.Submit(bad.app)
		}
		for name, bad := range cases {
			c.Await(name, world.WaitsFor(reason.BadInput, bad.names), world.Bound.Is(0))
		}
		c.awaitCores("root", 0, 0)

		harmless := withProperties("spark.a=${spark.b}\nspark.b=${spark.a}\nspark.c=${" + tenantSecret)
		harmless.Name = "harmless"
		c.Submit(harmless, world.App{Name: "neighbour", Executors: 1})
		c.Await("harmless", world.Completed.Is(1))
		c.Await("neighbour", world.Completed.Is(1))
		c.wantNoSecret()
	})

	s.run("no secret at the highest verbosity either", func(c *trial) {
		c.AddNodes(world.Nodes{})
		c.start("-v=10")
		app := withProperties("")
		app.Name = "etl"
		c.Submit(app)
		c.Await("etl", world.Completed.Is(1))
		c.wantNoSecret()
	})
}

func (c *trial) wantNoSecret() {
	c.t.Helper()
	pods, err := c.Client.CoreV1().Pods("").List(c.t.Context(), metav1.ListOptions{})
	c.must(err)
	objects, err := json.Marshal([]any{pods, c.events("", "")})
	c.must(err)
	shown := pairs("the log", c.scheduler.Log(), "pods and events", string(objects), "the saved state", c.savedState())
	paths := []string{"/metrics", "/api/v1/overview", "/api/v1/queues", "/api/v1/applications", "/api/v1/nodes"}
	for _, app := range c.Summaries() {
		paths = append(paths, "/api/v1/applications/"+app.Namespace+"/"+app.Name+"-driver")
	}
	for _, path := range paths {
		if shown[path] = string(fetch(c.scheduler, path)); shown[path] == "" {
			c.t.Errorf("%s does not answer", path)
		}
	}
	for where, text := range shown {
		if i := strings.Index(text, secretMark); i >= 0 {
			c.t.Errorf("%s has the secret: %s", where, text[max(0, i-200):i+len(secretMark)])
		}
	}
}

func TestInputIsForged(t *testing.T) {
	s := newTrials(t)
	record := func(queue string, executors int) string {
		return fmt.Sprintf(`{"v":1,"queue":%q,"admitted":"2001-01-01T00:00:00Z","groups":[{"name":"executor","count":%d,"min":%[2]d,`+
			`"requests":{"cpu":1000,"memory":1476395008,"pods":1}}]}`, queue, executors)
	}
	const guarded = `queues:
- {name: spark, submitacl: " system:serviceaccounts:spark"}
- {name: forger, submitacl: " system:serviceaccounts:forger", resources: {max: {cpu: 8}}}`

	s.run("a record on a new pod earns nothing", func(c *trial) {
		c.AddNodes(world.Nodes{CPU: "16"})
		c.SetQueues(guarded)
		c.start()
		forged := pairs(gang.AnnotationRecord, record("root.spark", 1))
		c.Submit(world.App{Name: "large", Namespace: "forger", Executors: 8, Annotations: forged},
			world.App{Name: "self-bound", Namespace: "forger", Executors: 5, Annotations: forged, EditDriver: boundTo("node-0"), Startup: time.Hour},
			world.App{Name: "small", Namespace: "forger", Executors: 1, Annotations: forged})
		c.Await("large", world.WaitsFor(reason.QueueFull, "root.forger"), world.Bound.Is(0))
		c.Await("small", world.Completed.Is(1))
		c.awaitCores("root.spark", 0, 0)
		if written, err := gang.ParseRecord(c.Pod("small-driver").Annotations[gang.AnnotationRecord]); err != nil || written.Queue != "root.forger" {
			c.t.Errorf("the bound driver's record is %v (%v), want Muster's own", written, err)
		}
	})

	s.run("a record that was edited before a restart earns nothing", func(c *trial) {
		c.AddNodes(world.Nodes{CPU: "12"})
		c.SetQueues(guarded)
		c.start()
		forgeries := map[string]string{"moved": record("root.spark", 1), "inflated": record("root.forger", 3), "garbled": `{"v":1,"groups":[{"count":-1`}
		for name, forged := range forgeries {
			c.Submit(world.App{Name: name, Namespace: "forger", Executors: 1})
			c.Await(name, world.Completed.Is(1))
			c.annotate(name+"-driver", gang.AnnotationRecord, forged)
		}
		c.restart()
		c.Submit(world.App{Name: "neighbour", Executors: 5})
		c.Await("neighbour", world.Completed.Is(1))
		c.awaitCores("root.forger", 6, 0)
	})

	s.run("an executor cannot take the slots of another's driver", func(c *trial) {
		c.AddNodes(world.Nodes{})
		c.SetQueues(`queues:
- {name: spark, submitacl: "system:serviceaccount:spark:default"}
- {name: default, submitacl: "*"}`)
		c.start()
		driver := c.stopAfter(0)
		c.Submit(world.App{Name: "victim", Executors: 3, EditExecutor: driver.edit})
		c.Await("victim", world.Drivers.Is(1))
		victim := c.Pod("victim-driver")
		owner := []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: victim.Name, UID: victim.UID}}
		claim := func(namespace, name, id string, owners []metav1.OwnerReference) {
			pod := handmadePod(namespace, name, "muster")
			pod.Labels, pod.OwnerReferences = pairs("spark-role", "executor", "spark-app-selector", id), owners
			pod.Spec.ServiceAccountName = "intruder"
			c.create(pod)
			c.awaitWaiting(name)
		}
		claim("forger", "by-label", victim.Labels["spark-app-selector"], nil)
		claim("forger", "by-owner", "other", owner)
		claim("spark", "by-account", "other", owner)
		driver.resume()
		c.Await("victim", world.Completed.Is(1))
		c.Await("by-*", world.Bound.Is(0))
	})
}

func TestInputCannotHoldRoomForEver(t *testing.T) {
	s := newTrials(t)
	for name, hog := range map[string]struct {
		executors   int
		annotations map[string]string
		edit        func(*corev1.Pod)
	}{
		"no executor is created":         {},
		"one executor of a joint start":  {executors: 1, annotations: pairs(gang.AnnotationJointStart, "true")},
		"one executor that fits no node": {executors: 1, edit: func(pod *corev1.Pod) { pod.Spec.NodeSelector = pairs("pool", "none") }},
		"one executor whose claim does not exist": {executors: 1, edit: func(pod *corev1.Pod) {
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "data",
				VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "absent"}}})
		}},
	} {
		s.run(name, func(c *trial) {
			c.AddNodes(world.Nodes{CPU: "6"})
			c.start("--slot-timeout=1s", "--broken-plan-timeout=1s", "--replacement-timeout=1s")
			driver := c.stopAfter(hog.executors)
			c.Submit(world.App{Name: "hog", Executors: 5, Annotations: hog.annotations, EditExecutor: func(pod *corev1.Pod) {
				if driver.edit(pod); hog.edit != nil {
					hog.edit(pod)
				}
			}})
			c.Await("hog", world.Drivers.Is(1))
			c.Submit(world.App{Name: "neighbour", Namespace: "other", Executors: 3})
			c.Await("neighbour", world.Completed.Is(1))
			c.Await("hog", world.DriversLost.Is(0))
		})
	}
}

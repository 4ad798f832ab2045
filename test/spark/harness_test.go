//go:build spark

package spark

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"muster.dev/muster/internal/sandbox/faultproxy"
	"muster.dev/muster/internal/sandbox/jvm"
	"muster.dev/muster/internal/sandbox/sandboxtest"
	"muster.dev/muster/internal/sandbox/world"
)

// patience allows for several JVMs that start at once on a small, busy machine.
const patience = 5 * time.Minute

// stage is one node whose kubelet starts real JVMs, and Muster behind a proxy that only records its writes.
type stage struct {
	*sandboxtest.Story
	t     *testing.T
	spark *jvm.Runtime
	proxy *faultproxy.Proxy
}

func start(t *testing.T, cores, queues string) *stage {
	home := os.Getenv("SPARK_HOME")
	if home == "" {
		t.Fatal("SPARK_HOME is not set: run hack/spark-test.sh, which installs Spark")
	}
	cluster := sandboxtest.Start(t)
	spark, err := jvm.New(cluster.ControlPlane, home)
	if err != nil {
		t.Fatal(err)
	}
	proxy, throughProxy := cluster.Proxy()
	s := &stage{cluster.Story(world.Options{Runtime: spark}), t, spark, proxy}
	s.AddNodes(world.Nodes{CPU: cores})
	s.SetQueues(queues)
	s.StartScheduler(throughProxy)
	return s
}

// job is one run of testdata/squares.py.
type job struct {
	*stage
	name, folder, log string
	tasks             int
}

// submit runs spark-submit. The scheduler's name is the only setting that concerns scheduling.
func (s *stage) submit(name, namespace string, tasks int) *job {
	s.t.Helper()
	script, err := filepath.Abs("testdata/squares.py")
	if err != nil {
		s.t.Fatal(err)
	}
	j := &job{stage: s, name: name, folder: s.t.TempDir(), tasks: tasks, log: s.LogFile(namespace + "." + name + "-driver")}
	submitter, err := s.Spawn("spark-submit", s.spark.Env(), s.spark.SparkSubmit(),
		"--master", "k8s://"+s.RESTConfig.Host, "--deploy-mode", "cluster", "--name", name,
		"--conf", "spark.kubernetes.scheduler.name=muster",
		"--conf", "spark.kubernetes.namespace="+s.Namespace(namespace),
		"--conf", "spark.kubernetes.driver.pod.name="+name+"-driver",
		"--conf", "spark.kubernetes.container.image=apache/spark:4.1.2",
		"--conf", "spark.kubernetes.submission.waitAppCompletion=false",
		"local://"+script, j.folder, strconv.Itoa(tasks))
	if err != nil {
		s.t.Fatal(err)
	}
	if submitter.ExitCode() != 0 {
		s.t.Fatal(submitter.ExitError())
	}
	s.t.Cleanup(func() {
		if output := j.output(); s.t.Failed() {
			s.t.Logf("the log of %s ends:\n%s", name, output[max(0, len(output)-6000):])
		}
	})
	return j
}

func (j *job) output() string {
	text, _ := os.ReadFile(j.log) // there is none until the driver starts
	return string(text)
}

// awaitTasks waits until every task is running on an executor.
func (j *job) awaitTasks() {
	j.t.Helper()
	j.AwaitWithin(j.name, patience, j.alive, func(*world.World, string) string {
		if files, _ := os.ReadDir(j.folder); len(files) < j.tasks {
			return fmt.Sprintf("%d of %d tasks of %s have started", len(files), j.tasks, j.name)
		}
		return ""
	})
}

// alive ends the test at once when the driver has failed, as there is no point in waiting on.
func (j *job) alive(*world.World, string) string {
	if j.Count(j.name, world.DriversLost) > 0 {
		j.t.Fatalf("the driver of %s failed", j.name)
	}
	return ""
}

// finish lets the tasks go on, and checks the result.
func (j *job) finish() {
	j.t.Helper()
	if err := os.WriteFile(filepath.Join(j.folder, "go"), nil, 0o600); err != nil {
		j.t.Fatal(err)
	}
	j.AwaitWithin(j.name, patience, j.alive, world.Finished.Is(1))
	if want := fmt.Sprintf("The sum is %d\n", 999*1000*1999/6); !strings.Contains(j.output(), want) {
		j.t.Errorf("%s did not print %q", j.name, want)
	}
}

package spark

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"muster.dev/muster/pkg/gang"
)

// testPod builds a pod. Each mark is key=value: a label, or with a leading @ an annotation.
func testPod(name string, marks ...string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ads", Name: name, UID: types.UID("uid-" + name),
			Labels: map[string]string{}, Annotations: map[string]string{}},
		Spec: corev1.PodSpec{SchedulerName: "muster", RestartPolicy: corev1.RestartPolicyNever},
	}
	for _, mark := range marks {
		key, value, _ := strings.Cut(mark, "=")
		if key, annotation := strings.CutPrefix(key, "@"); annotation {
			pod.Annotations[key] = value
		} else {
			pod.Labels[key] = value
		}
	}
	return pod
}

func testDriver(marks ...string) *corev1.Pod {
	return testPod("driver", append([]string{"spark-role=driver", "spark-app-selector=spark-1", "spark-app-name=etl"}, marks...)...)
}

func testExecutor(owner string, marks ...string) *corev1.Pod {
	pod := testPod("exec-1", append([]string{"spark-role=executor", "spark-app-selector=spark-2", "spark-app-name=renamed"}, marks...)...)
	if owner != "" {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "sparkoperator.k8s.io/v1beta2", Kind: "SparkApplication", Name: "etl"},
			{APIVersion: "v1", Kind: "Pod", Name: owner, UID: types.UID("uid-" + owner)}}
	}
	return pod
}

// with overlays YAML on a pod.
func with(pod *corev1.Pod, overlay string) *corev1.Pod {
	if err := yaml.Unmarshal([]byte(overlay), pod); err != nil {
		panic(err)
	}
	return pod
}

const foreign = "spec: {schedulerName: default-scheduler}"

func TestDescribe(t *testing.T) {
	executor := func(change func(*gang.Pod)) gang.Pod {
		p := gang.Pod{Role: gang.Member, Executor: true, Group: gang.ExecutorGroup, AppID: "spark-2", AppName: "renamed"}
		change(&p)
		return p
	}
	alone, orphan := executor(func(*gang.Pod) {}), executor(func(p *gang.Pod) { p.Orphan = true })
	joined := func(p *gang.Pod) { p.Driver, p.AppID, p.AppName = "uid-driver", "spark-1", "etl" }
	member := func(id, group string) gang.Pod {
		return gang.Pod{Role: gang.Member, AppID: id, AppName: id, Group: group}
	}
	for name, c := range map[string]struct {
		pod, owner *corev1.Pod
		want       gang.Pod
	}{
		"a driver passes over a shared id": {testDriver("applicationId=shared"), nil, gang.Pod{Role: gang.Driver, AppID: "spark-1", AppName: "etl"}},
		"an operator's name is the stable one": {testDriver("spark.operator/spark-app-name=stream"), nil,
			gang.Pod{Role: gang.Driver, AppID: "spark-1", AppName: "stream"}},
		"a driver made by hand": {with(testPod("connect-x7", "spark-role=driver"), "metadata: {generateName: connect-}"), nil,
			gang.Pod{Role: gang.Driver, AppID: "connect-x7", AppName: "connect"}},

		"an executor joins its owner":   {testExecutor("driver", "@"+yunikornGroup+"=spark-executor"), testDriver("queue=ads"), executor(joined)},
		"and is spared with it":         {testExecutor("driver"), testDriver("@muster.dev/allow-reclaim=false"), executor(func(p *gang.Pod) { joined(p); p.Options.Spare = true })},
		"an executor with no owner":     {testExecutor("", "applicationId=other"), nil, alone},
		"another resource profile":      {testExecutor("", labelProfile+"=2"), nil, executor(func(p *gang.Pod) { p.Group = "profile-2" })},
		"another scheduler's driver":    {testExecutor("driver"), with(testDriver(), foreign), alone},
		"the owner is gone":             {testExecutor("driver"), nil, orphan},
		"the owner was made again":      {testExecutor("driver"), with(testDriver(), "metadata: {uid: new}"), orphan},
		"the owner is another tenant's": {testExecutor("driver"), with(testDriver(), "metadata: {namespace: other}"), orphan},
		"the owner has finished":        {testExecutor("driver"), with(testDriver(), "status: {phase: Failed}"), orphan},
		"a notebook lends what is missing": {testExecutor("notebook", "@muster.dev/hold-for=1m"),
			testPod("notebook", "muster.dev/queue=lab", "@muster.dev/hold-for=5m", "@muster.dev/joint-start=true"),
			executor(func(p *gang.Pod) {
				p.Options = gang.Options{Queue: "lab", StrictQueue: true, HoldFor: time.Minute, JointStart: true}
			})},

		"our id comes first":       {testPod("p", "muster.dev/app-id=a", yunikornAppID+"=b", "@muster.dev/group=g", "@"+yunikornGroup+"=h"), nil, member("a", "g")},
		"then YuniKorn's label":    {testPod("p", yunikornAppID+"=b", "@"+yunikornAppID+"=c", "@"+yunikornGroup+"=h"), nil, member("b", "h")},
		"then its annotation":      {testPod("p", "@"+yunikornAppID+"=c", "applicationId=d"), nil, member("c", "member")},
		"a PodGroup":               {testPod("p", labelPodGroup+"=mpi"), nil, member("mpi", "member")},
		"YuniKorn's generated id":  {testPod("p", "applicationId=yunikorn-ads-autogen"), nil, gang.Pod{AppID: "p", AppName: "p"}},
		"a standalone Spark's pod": {testPod("p", "spark-role=worker"), nil, gang.Pod{AppID: "p", AppName: "p"}},
	} {
		c.want.Object = c.pod
		if got := Describe(c.pod, c.owner, ours); got != c.want {
			t.Errorf("%s:\n got %+v\nwant %+v", name, got, c.want)
		}
	}
}

func TestOptions(t *testing.T) {
	const policy = "@" + yunikornPolicy + "="
	for marks, want := range map[string]gang.Options{
		"muster.dev/queue=a;queue=b":                               {Queue: "a", StrictQueue: true},
		"@" + yunikornQueue + "=a;queue=b":                         {Queue: "a"},
		"@muster.dev/hold-for= 5M ":                                {HoldFor: 5 * time.Minute},
		"@muster.dev/deadline=1h":                                  {Deadline: gang.Deadline{After: time.Hour}},
		"@muster.dev/joint-start=True":                             {JointStart: true},
		"@" + yunikornPreemption + "=false":                        {Spare: true},
		"@" + yunikornUser + "={}":                                 {UserInfo: "{}"},
		policy + "unknown=1":                                       {},
		policy + "gangSchedulingStyle=Hard":                        {Deadline: gang.Deadline{After: 15 * time.Minute, NodesOnly: true}},
		policy + "gangSchedulingStyle=hard":                        {Deadline: gang.Deadline{After: 15 * time.Minute, NodesOnly: true, Start: true}},
		policy + "placeholderTimeoutInSeconds=60":                  {Deadline: gang.Deadline{After: time.Minute, NodesOnly: true, Start: true}},
		policy + "gangSchedulingStyle=Hard;@muster.dev/deadline=0": {},

		"@muster.dev/deadline=1h;@muster.dev/on-deadline=start":            {Deadline: gang.Deadline{After: time.Hour, Start: true}},
		"@muster.dev/topology=required;@muster.dev/topology-key=rack":      {Topology: gang.Topology{Mode: gang.Required, Key: "rack"}},
		"@muster.dev/allow-reclaim=true;@" + yunikornPreemption + "=false": {},
	} {
		if got := Describe(testDriver(strings.Split(marks, ";")...), nil, ours); got.Options != want || got.Problem != "" {
			t.Errorf("%s: got %+v %s, want %+v", marks, got.Options, got.Problem, want)
		}
	}
}

func TestBadOptionsAreNamed(t *testing.T) {
	long := strings.Repeat("\x1b", 100_000)
	for mark, want := range map[string]string{
		"@muster.dev/hold-for=5":               `muster.dev/hold-for is "5": set it to a time such as`,
		"@muster.dev/deadline=-1s":             "muster.dev/deadline",
		"@muster.dev/deadline=99999h":          "a year at most",
		"@muster.dev/on-deadline=wait":         "fail or start",
		"@muster.dev/topology=zone":            "preferred or required or none",
		"@muster.dev/topology-key=a b":         "node label",
		"@muster.dev/min-executors=1000000000": "from 0 to 50000",
		"@muster.dev/joint-start=" + long:      `\x1b"...`,
		"@muster.dev/queue=" + long:            "queue name",
		"@muster.dev/app-id=" + long:           "application id",
	} {
		if got := Describe(testPod("p", mark), nil, ours).Problem; !strings.Contains(got, want) || len(got) > 400 || strings.Contains(got, "\x1b") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if got := Describe(testExecutor("lab"), testPod("lab", "@muster.dev/hold-for=x"), ours).Problem; !strings.Contains(got, "on pod lab") {
		t.Errorf("an inherited value must name its pod: %q", got)
	}
}

func TestExited(t *testing.T) {
	for _, c := range []struct {
		policy, ended, code string
		want                bool
	}{
		{"Never", "renamed", "1", true}, {"Never", "proxy", "0", false}, {"Always", "renamed", "0", false},
		{"OnFailure", "renamed", "1", false}, {"OnFailure", "renamed", "0", true},
	} {
		driver := with(testDriver(), `
spec: {restartPolicy: `+c.policy+`, containers: [{name: logs}, {name: renamed, ports: [{name: driver-rpc-port}]}, {name: proxy}]}
status: {containerStatuses: [{name: logs, state: {running: {}}}, {name: `+c.ended+`, state: {terminated: {exitCode: `+c.code+`}}}]}`)
		if Describe(driver, nil, ours).Exited != c.want || Describe(testExecutor("driver"), driver, ours).Orphan != c.want {
			t.Errorf("%+v: wrong", c)
		}
	}
}

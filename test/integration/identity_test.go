package integration

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	. "muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/reason"
)

// In this file the first story's namespace, s01, may use finance.
const guardedQueues = `
placementrules:
  - name: provided
  - name: tag
    value: namespace
    create: true
    parent: {name: fixed, value: root.teams}
queues:
  - name: root
    queues:
      - name: finance
        submitacl: "ann system:serviceaccounts:s01"
      - name: open
        submitacl: "*"
      - name: small
        submitacl: "*"
        resources: {max: {cpu: 2}}
      - name: teams
        parent: true
        submitacl: "*"
        childtemplate:
          maxapplications: 1
`

func claimingToBe(user string) map[string]string {
	return pairs("yunikorn.apache.org/user.info", fmt.Sprintf(`{"user": %q, "groups": ["system:serviceaccounts:s01"]}`, user))
}

func TestIdentity(t *testing.T) {
	st := newStage(t)
	st.fixedFile = true
	st.SetQueues(guardedQueues)
	st.start()
	defer st.wait()

	st.tell("an ACL admits a namespace's group", func(s *story) {
		s.cores(8)
		s.run(App{Name: "payroll", Queue: "root.finance", Executors: 1})
	})
	st.tell("no label, annotation or record opens a queue", func(s *story) {
		s.cores(8)
		s.submit(App{Name: "label", Queue: "root.finance", Executors: 1},
			App{Name: "info", Queue: "root.finance", Executors: 1, Annotations: claimingToBe("ann"), Labels: pairs("yunikorn.apache.org/username", "ann")},
			App{Name: "record", Queue: "root.finance", Executors: 1,
				Annotations: pairs("muster.dev/admission", `{"v": 1, "queue": "root.finance", "admitted": "2020-01-01T00:00:00Z"}`)})
		for _, app := range []string{"label", "info", "record"} {
			s.waits(app, reason.NoQueue, "root.finance")
		}
	})
	st.tell("a pod that binds itself with a record holds no slots in a closed queue", func(s *story) {
		s.cores(8)
		record := `{"v": 1, "queue": "root.finance", "admitted": "2020-01-01T00:00:00Z", "groups": [{"name": "executor", "count": 4, "min": 4, "requests": {"cpu": "1"}}]}`
		s.submit(App{Name: "self", Queue: "root.finance", Executors: 4, EditDriver: func(p *corev1.Pod) {
			p.Spec.NodeName, p.Annotations["muster.dev/admission"] = s.name("node-0"), record
		}})
		s.await("self", Drivers.Is(1), Pending.Is(4))
		s.keeps("self", Executors.Is(0))
		if queue := s.explain("self-driver").Queue; queue == "root.finance" {
			s.t.Errorf("the application is in %s", queue)
		}
	})
	st.tell("a driver that binds itself does not lift its queue's max", func(s *story) {
		s.cores(8)
		record := `{"v": 1, "queue": "root.small", "admitted": "2020-01-01T00:00:00Z", "groups": [{"name": "executor", "count": 4, "min": 4, "requests": {"cpu": "1"}}]}`
		s.submit(App{Name: "self", Queue: "root.small", Executors: 4, EditDriver: func(p *corev1.Pod) {
			p.Spec.NodeName, p.Annotations["muster.dev/admission"] = s.name("node-0"), record
		}})
		s.await("self", Drivers.Is(1), Pending.AtLeast(3))
		s.keeps("self", Executors.AtMost(1))
	})
	st.tell("another namespace cannot take an application's slots", func(s *story) {
		s.cores(3)
		s.admit(App{Name: "owner", Queue: "root.open", Executors: 2})
		for i, owner := range []*corev1.Pod{nil, s.pod("owner-driver")} {
			pod := s.executor("owner", fmt.Sprint("guest-", i), owner)
			pod.Namespace, pod.Labels["spark-app-name"] = s.name("guest"), s.name("guest")
			s.create(pod)
		}
		s.Eventually("both guests to be refused", func() bool {
			return len(s.pod("guest-0").Status.Conditions) > 0 && len(s.pod("guest-1").Status.Conditions) > 0
		})
		for _, name := range []string{"guest-0", "guest-1"} {
			if node := s.pod(name).Spec.NodeName; node != "" {
				s.t.Errorf("%s was bound to %s", name, node)
			}
		}
		s.holdsCores(2)
		s.ForceDeletePods(s.name("guest-*"))
	})
	st.tell("an executor's own label does not move it to another queue", func(s *story) {
		s.cores(16)
		s.run(App{Name: "etl", Executors: 1, MaxExecutors: 8, Conf: pairs("spark.kubernetes.executor.label.muster.dev/queue", "root.finance")})
		s.patch("etl-driver", `{"metadata": {"labels": {"muster.dev/queue": "root.finance"}}}`)
		s.scale("etl", 3)
		s.await("etl", Executors.Is(3))
		s.Eventually("the namespace's queue to count all four", func() bool { return s.queue("root.teams."+s.id).Used.Get(corev1.ResourceCPU) == 4000 })
	})
	st.tell("a dynamic queue takes its template, and goes with its last application", func(s *story) {
		s.cores(8)
		s.run(App{Name: "first", Executors: 1})
		s.submit(App{Name: "second", Executors: 1})
		s.waits("second", reason.QueueFull, "root.teams."+s.id+" runs 1 of at most 1")
		s.cancel("*")
		s.Eventually("the queue to go", func() bool { return s.queue("root.teams."+s.id).Path == "" })
	})
	st.tell("a namespace's annotations set its queue's quota, live", func(s *story) {
		quota := func(cores int) {
			s.apply(fmt.Sprintf("apiVersion: v1\nkind: Namespace\nmetadata: {name: $ID, annotations: "+
				`{yunikorn.apache.org/namespace.quota: '{"cpu": "%d"}', yunikorn.apache.org/namespace.maxApps: "5"}}`, cores))
		}
		quota(3)
		s.cores(16)
		s.run(App{Name: "first", Executors: 1})
		s.submit(App{Name: "second", Executors: 2})
		s.waits("second", reason.QueueFull, "root.teams."+s.id+" has 1 of 3 cores free")
		quota(5)
		s.starts("second")
	})
	st.wait()

	st.restart("--trust-user-info")
	st.tell("user.info counts where the operator opts in", func(s *story) {
		s.cores(8)
		s.run(App{Name: "ann", Queue: "root.finance", Executors: 1, Annotations: pairs("yunikorn.apache.org/user.info", `{"user": "ann"}`)})
		s.submit(App{Name: "bob", Queue: "root.finance", Executors: 1, Annotations: pairs("yunikorn.apache.org/user.info", `{"user": "bob"}`)})
		s.waits("bob", reason.NoQueue, "bob")
	})
}

package integration

import (
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"muster.dev/muster/internal/sandbox/faultproxy"
	"muster.dev/muster/internal/sandbox/world"
	"muster.dev/muster/pkg/reason"
)

// Each story has a namespace of its own, since the API server caches quotas and limit ranges.
func TestQuotaOfANamespace(t *testing.T) {
	s := newTrials(t)
	for resource, namespace := range map[string]string{"requests.cpu": "cores", "pods": "pods"} {
		s.run(resource+" is named, and raising it starts the gang", func(c *trial) {
			c.AddNodes(world.Nodes{CPU: "16"})
			c.SetQuota(namespace, world.Resources(resource, "5"))
			c.start()
			c.Submit(world.App{Name: "etl", Namespace: namespace, Executors: 5})
			c.Await("etl", world.WaitsFor(reason.NamespaceQuota, "ResourceQuota quota.*"+resource), world.Bound.Is(0))
			c.Submit(world.App{Name: "neighbour", Executors: 5})
			c.Await("neighbour", world.Completed.Is(1))
			c.SetQuota(namespace, world.Resources(resource, "6"))
			c.Await("etl", world.Completed.Is(1))
		})
	}

	s.run("executors that do not exist yet count, also after a restart", func(c *trial) {
		c.AddNodes(world.Nodes{CPU: "16"})
		c.SetQuota("shared", world.Resources("requests.cpu", "7"))
		c.start()
		driver := c.stopAfter(0)
		c.Submit(world.App{Name: "first", Namespace: "shared", Executors: 3, EditExecutor: driver.edit})
		c.Await("first", world.Drivers.Is(1))
		c.Submit(world.App{Name: "second", Namespace: "shared", Executors: 3})
		c.Await("second", world.WaitsFor(reason.NamespaceQuota, "requests.cpu"))
		c.restart()
		c.awaitCores("root.shared", 1, 3)
		driver.resume()
		c.Await("first", world.Completed.Is(1))
		c.Hold("second", quiet, world.Bound.Is(0))
		c.Finish("first")
		c.Await("second", world.Completed.Is(1))
	})

	s.run("pods count although the quota's status does not show them", func(c *trial) {
		c.AddNodes(world.Nodes{CPU: "16"})
		c.SetQuota("stale", world.Resources("requests.cpu", "7"))
		proxy, through := c.Proxy()
		c.start(through)
		proxy.Set(faultproxy.Faults{FailReads: func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/resourcequotas") }})
		proxy.DropWatches()
		c.Submit(world.App{Name: "first", Namespace: "stale", Executors: 3})
		c.Await("first", world.Completed.Is(1))
		c.Submit(world.App{Name: "second", Namespace: "stale", Executors: 3})
		c.Await("second", world.WaitsFor(reason.NamespaceQuota, "requests.cpu"), world.Bound.Is(0))
		c.Finish("first")
		c.Await("second", world.Completed.Is(1))
	})

	limitRange := func(c *trial, namespace, defaults string) {
		c.Apply("apiVersion: v1\nkind: LimitRange\nmetadata: {name: defaults, namespace: " + c.Namespace(namespace) + "}\n" +
			"spec: {limits: [{type: Container, " + defaults + "}]}")
	}
	s.run("a LimitRange's default request sizes a sidecar", func(c *trial) {
		c.AddNodes(world.Nodes{CPU: "6"})
		limitRange(c, "sidecars", "defaultRequest: {cpu: 1}")
		c.start()
		c.Submit(world.App{Name: "etl", Namespace: "sidecars", Executors: 3, Template: func(pod *corev1.Pod) {
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "logs", Image: "logs"})
		}})
		c.Await("etl", world.WaitsFor("", "2 cores"), world.Bound.Is(0))
		c.AddNodes(world.Nodes{Name: "spare", CPU: "2"})
		c.Await("etl", world.Completed.Is(1))
		c.awaitCores("root", 7, 0)
	})

	s.run("a LimitRange's default limit counts against the quota", func(c *trial) {
		c.AddNodes(world.Nodes{CPU: "16"})
		limitRange(c, "limits", "default: {cpu: 2}")
		c.SetQuota("limits", world.Resources("limits.cpu", "7"))
		c.start()
		c.Submit(world.App{Name: "etl", Namespace: "limits", Executors: 3})
		c.Await("etl", world.WaitsFor(reason.NamespaceQuota, "limits.cpu"), world.Bound.Is(0))
		c.SetQuota("limits", world.Resources("limits.cpu", "8"))
		c.Await("etl", world.Completed.Is(1))
	})
}
